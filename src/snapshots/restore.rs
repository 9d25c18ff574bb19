//! Puts files back as a snapshot has them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::WorkTree;
use super::git::{self, Git, fields};
use crate::common::text;
use crate::trace::{Snapshot, Stage};

const NO_FILE: &str = "000000";
const MOST_NAMED_BYTES: usize = 2000;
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
            text::elide(&names, MOST_NAMED_BYTES)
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
    /// Whether the second tree has the file.
    is_in_other: bool,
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
                is_in_other: words[1] != NO_FILE,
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
        let ignored = self.ignored_at(before)?;
        let skipped = wanted.extract_if(.., |path, version| {
            let only_looks_new = version.mode == NO_FILE && ignored.covers(&self.root, path);
            only_looks_new || is_under(path, &unseen)
        });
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
        let mut conflicts: BTreeSet<PathBuf> = conflicts.cloned().collect();
        conflicts.extend(self.obstacles(&wanted, &not_yet_back)?);
        if !conflicts.is_empty() {
            let names = conflicts.iter().map(|path| path.display().to_string());
            bail!(Conflicts(names.collect()));
        }
        Ok(Revert { wanted, skipped })
    }

    /// The files that no snapshot holds, and that would have to go to make room for the wanted ones.
    fn obstacles(&self, wanted: &Differences, not_yet_back: &Differences) -> Result<Vec<PathBuf>> {
        let is_to_go = |path: &PathBuf| wanted.get(path).is_some_and(|old| old.mode == NO_FILE);
        let mut obstacles = Vec::new();
        for path in wanted.keys().filter(|path| !is_to_go(path)) {
            let is_held = not_yet_back.get(path).is_some_and(|old| old.is_in_other);
            if !is_held {
                obstacles.extend(self.in_the_way_of(path)?);
            }
        }
        obstacles.retain(|path| !is_to_go(path));
        Ok(obstacles)
    }

    /// The files, ignored ones too, that git would remove to make one at `path`.
    fn in_the_way_of(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let found = |part: &Path| self.root.join(part).symlink_metadata().ok();
        let is_file = |part: &&Path| found(part).is_some_and(|one| !one.is_dir());
        if let Some(file) = path.ancestors().filter(is_file).last() {
            return Ok(vec![file.into()]);
        }
        let mut files = Vec::new();
        if found(path).is_some() {
            let mut walk = ignore::WalkBuilder::new(self.root.join(path));
            for entry in walk.standard_filters(false).build() {
                let whole = entry?.into_path();
                let inner = whole.strip_prefix(&self.root)?;
                if is_file(&inner) {
                    files.push(inner.into());
                }
            }
        }
        Ok(files)
    }

    pub fn revert(&self, Revert { wanted, skipped }: Revert) -> Result<Reverted> {
        self.write(&wanted)?;
        let paths = wanted.keys().map(|path| path.display().to_string());
        Ok(Reverted {
            paths: paths.collect(),
            skipped,
        })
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
            .map(|path| (path, self.file_mode(path)))
            .collect();
        self.switch(&present, &draft.write_tree()?)?;
        // git knows only whether a file can be run, and would open a private one to others.
        for (path, old) in modes {
            if let Some((old, new)) = old.zip(self.file_mode(path)) {
                let runnable = new & EXECUTE_BITS & (old >> 2);
                let mode = Permissions::from_mode(old & !EXECUTE_BITS | runnable);
                std::fs::set_permissions(self.root.join(path), mode)?;
            }
        }
        Ok(())
    }

    fn file_mode(&self, path: &Path) -> Option<u32> {
        self.mode_of(path)
            .filter(|_| self.root.join(path).is_file())
    }

    /// git writes the files, and follows no link in doing so.
    fn switch(&self, from: &str, to: &str) -> Result<()> {
        let private = self.missing_private();
        let _ = std::fs::remove_file(self.latest_ref());
        let _ = std::fs::remove_file(self.rules_stamp());
        // git removes each folder that it empties, but for the one that it runs in.
        let mut command = self.git.command();
        command.current_dir(&self.folder);
        git::finish(git::start(command.args([
            "read-tree",
            "-m",
            "-u",
            from,
            to,
        ]))?)?;
        std::fs::write(self.latest_ref(), to)?;
        self.close_again(private)
    }
}

/// The names come from a trace, so they have lost any bytes that are not UTF-8.
fn is_under(path: &Path, names: &[&String]) -> bool {
    let path = PathBuf::from(path.display().to_string());
    names.iter().any(|name| path.starts_with(name))
}

pub struct Revert {
    wanted: Differences,
    skipped: Vec<String>,
}

impl Revert {
    /// `title` is that of the change.
    pub fn ensure_some(&self, title: &str) -> Result<()> {
        if !self.wanted.is_empty() {
            return Ok(());
        }
        if self.skipped.is_empty() {
            bail!("there is nothing of {title} left to undo");
        }
        bail!(
            "nothing of {title} can be undone, since a snapshot lacks these: {}",
            text::elide(&self.skipped.join(", "), MOST_NAMED_BYTES)
        )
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
    // A commit's time has only whole seconds, so it serves only if the snapshot names none that is still there.
    // One of the second in which a change began may be that change's own.
    let last_second = time.as_second() - i64::from(snapshot.stage == Stage::Before);
    let by_then = format!("--before={last_second}");
    let found = run(&["rev-list", "-1", "--end-of-options", &snapshot.commit, "--"])
        .or_else(|_| run(&["rev-list", "-1", &by_then, "HEAD"]));
    let commit = text::decode(found.unwrap_or_default());
    if commit.is_empty() {
        run(&["update-ref", "-d", "HEAD"])?;
    } else {
        run(&["reset", "--quiet", "--hard", commit.trim()])?;
    }
    let folder = root.join(Path::new(&snapshot.folder).strip_prefix(&snapshot.root)?);
    std::fs::create_dir_all(&folder)?;
    let work_tree = WorkTree::open(store, &folder)?;
    work_tree.switch(&work_tree.take_under_present_rules()?.tree, tree)?;
    Ok(work_tree.folder)
}
