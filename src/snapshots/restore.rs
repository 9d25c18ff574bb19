//! Puts files back as a snapshot has them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::git::{self, Git, fields};
use super::{LATEST_REFS, WorkTree};
use crate::common::text;
use crate::trace::{Snapshot, Stage};

const NO_FILE: &str = "000000";
const EXECUTE_BITS: u32 = 0o111;

/// The files that have changed again since.
#[derive(Debug)]
pub struct Conflicts(Vec<String>);

impl fmt::Display for Conflicts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = self.0.join(", ");
        write!(
            out,
            "nothing was undone, as these have changed since: {}",
            text::elide(&names, 2000)
        )
    }
}

impl std::error::Error for Conflicts {}

#[derive(Default)]
pub struct Reverted {
    pub paths: Vec<String>,
    /// One of the two snapshots could not see these, so they are left as they are.
    pub skipped: Vec<String>,
}

/// A file as a tree has it.
struct Version {
    mode: String,
    object: String,
}

/// For each path that differs, its version in the first tree.
type Differences = BTreeMap<PathBuf, Version>;

impl WorkTree {
    fn differences(&self, from: &str, to: &str) -> Result<Differences> {
        let output = self
            .git
            .run(&["diff-tree", "-r", "-z", "--no-renames", from, to])?;
        let mut records = fields(&output);
        let mut differences = Differences::new();
        while let Some((facts, path)) = records.next().zip(records.next()) {
            let facts = facts.to_string_lossy();
            let words: Vec<&str> = facts.trim_start_matches(':').split(' ').collect();
            let version = Version {
                mode: words[0].into(),
                object: words[2].into(),
            };
            differences.insert(path.into(), version);
        }
        Ok(differences)
    }

    /// What a revert would write. `now` has just been taken.
    pub fn check_revert(
        &self,
        before: &Snapshot,
        after: &Snapshot,
        now: &Snapshot,
    ) -> Result<Revert> {
        let [old, new] = [self.git.tree_of(before)?, self.git.tree_of(after)?];
        let mut wanted = self.differences(old, new)?;
        let unseen: Vec<&String> = before.left_out.iter().chain(&after.left_out).collect();
        let is_under =
            |path: &Path, names: &[&String]| names.iter().any(|name| path.starts_with(name));
        let skipped = wanted.extract_if(.., |path, _| is_under(path, &unseen));
        let skipped = skipped
            .map(|(path, _)| path.display().to_string())
            .collect();

        // A file that is already as it was needs nothing, which lets a killed undo be run again.
        let not_yet_back = self.differences(old, &now.tree)?;
        let unseen_now: Vec<&String> = now.left_out.iter().collect();
        wanted.retain(|path, _| not_yet_back.contains_key(path) || is_under(path, &unseen_now));
        let changed_since = self.differences(new, &now.tree)?;
        let conflicts = wanted
            .keys()
            .filter(|path| changed_since.contains_key(*path) || is_under(path, &unseen_now));
        let conflicts: Vec<String> = conflicts.map(|path| path.display().to_string()).collect();
        if !conflicts.is_empty() {
            bail!(Conflicts(conflicts));
        }
        Ok(Revert { wanted, skipped })
    }

    pub fn revert(&self, revert: Revert) -> Result<Reverted> {
        let Revert {
            mut wanted,
            mut skipped,
        } = revert;
        let rules: Differences = wanted
            .extract_if(.., |path, _| path.ends_with(".gitignore"))
            .collect();
        if !rules.is_empty() {
            self.write(&rules)?;
            // A file that was ignored then only looks new, and must not be deleted.
            let ignored = self.ignored_among(&wanted)?;
            let kept = wanted.extract_if(.., |path, _| ignored.contains(path));
            skipped.extend(kept.map(|(path, _)| path.display().to_string()));
        }
        self.write(&wanted)?;
        let paths = rules.keys().chain(wanted.keys());
        Ok(Reverted {
            paths: paths.map(|path| path.display().to_string()).collect(),
            skipped,
        })
    }

    fn ignored_among(&self, wanted: &Differences) -> Result<HashSet<PathBuf>> {
        let added = wanted.iter().filter(|(_, version)| version.mode == NO_FILE);
        let added: Vec<PathBuf> = added.map(|(path, _)| Path::new(".").join(path)).collect();
        let asking = ["check-ignore", "--no-index", "-z", "--stdin"];
        // It exits with 1 if none is ignored.
        let output = self.git.start_with(&asking, &added)?.wait_with_output()?;
        ensure!(
            output.status.code() < Some(2),
            "git: {}",
            text::decode(output.stderr)
        );
        let ignored = fields(&output.stdout);
        Ok(ignored
            .map(|path| path.strip_prefix(".").unwrap_or(path).into())
            .collect())
    }

    fn write(&self, versions: &Differences) -> Result<()> {
        let scratch = tempfile::tempdir_in(&self.store)?;
        let mut draft = self.git.clone();
        draft.index = Some(scratch.path().join("index"));
        let present = self.git.write_tree()?;
        draft.run(&["read-tree", &present])?;
        let mut records: Vec<_> = versions.iter().collect();
        // A file must go before a folder can take its name.
        records.sort_by_key(|(_, version)| version.mode != NO_FILE);
        let record = |(path, version): (&PathBuf, &Version)| {
            let mut line = OsString::from(format!("{} {}\t", version.mode, version.object));
            line.push(path);
            line
        };
        let records: Vec<OsString> = records.into_iter().map(record).collect();
        draft.feed(&["update-index", "-z", "--index-info"], &records)?;

        let modes: Vec<_> = versions
            .keys()
            .map(|path| (path, self.mode_of(path)))
            .collect();
        self.switch(&present, &draft.write_tree()?)?;
        // git knows only whether a file can be run, and would open a private one to others.
        for (path, old) in modes {
            if let Some((old, new)) = old.zip(self.mode_of(path)) {
                let runnable = new & EXECUTE_BITS & (old >> 2);
                let mode = Permissions::from_mode(old & !EXECUTE_BITS | runnable);
                std::fs::set_permissions(self.root.join(path), mode)?;
            }
        }
        Ok(())
    }

    fn mode_of(&self, path: &Path) -> Option<u32> {
        let found = self.root.join(path).symlink_metadata().ok()?;
        found.is_file().then(|| found.permissions().mode() & 0o777)
    }

    /// git writes the files, and follows no link in doing so.
    fn switch(&self, from: &str, to: &str) -> Result<()> {
        let latest_ref = self.store.join(LATEST_REFS).join(&self.id);
        let _ = std::fs::remove_file(&latest_ref);
        self.git.run(&["read-tree", "-m", "-u", from, to])?;
        Ok(std::fs::write(latest_ref, to)?)
    }
}

pub struct Revert {
    wanted: Differences,
    skipped: Vec<String>,
}

impl Revert {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }
}

/// Makes `root` a clone of the snapshot's repository, at its last commit by that time, with the
/// snapshot's files. Returns the working folder in it.
pub fn make_folder(
    store: &Path,
    snapshot: &Snapshot,
    time: Timestamp,
    root: &Path,
) -> Result<PathBuf> {
    let tree = Git::bare(store).tree_of(snapshot)?;
    let run = |arguments: &[&str]| {
        git::finish(git::start(
            git::plain_command().arg("-C").arg(root).args(arguments),
        )?)
    };
    std::fs::create_dir_all(root)?;
    if run(&[
        "clone",
        "--quiet",
        "--no-checkout",
        "--",
        &snapshot.root,
        ".",
    ])
    .is_err()
    {
        run(&["init", "--quiet"])?;
    }
    let by_then = format!("--before={}", time.as_second());
    let commit = text::decode(run(&["rev-list", "-1", &by_then, "HEAD"]).unwrap_or_default());
    if !commit.is_empty() {
        run(&["reset", "--quiet", "--hard", commit.trim()])?;
    }
    let folder = root.join(Path::new(&snapshot.folder).strip_prefix(&snapshot.root)?);
    std::fs::create_dir_all(&folder)?;
    let work_tree = WorkTree::open(store, &folder)?;
    work_tree.switch(&work_tree.take(Stage::Before)?.tree, tree)?;
    Ok(work_tree.folder)
}
