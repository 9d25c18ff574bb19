//! Takes a snapshot. Only the files that have changed since the last are read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};

use super::git::{self, Git, fields};
use super::{KEPT_REFS, LATEST_REFS, WorkTree};
use crate::common::{files, text};
use crate::trace::{Snapshot, Stage};

const LARGEST_FILE: u64 = 16 << 20;
const MOST_NEW_BYTES: u64 = 4 << 30;

#[derive(Default)]
struct Changes<'a> {
    stored: Vec<&'a Path>,
    removed: Vec<&'a Path>,
    left_out: Vec<String>,
    bytes: u64,
}

impl WorkTree {
    /// For the start of a turn. A file that is held then stays so to its end, whatever rule it adds.
    pub fn take_under_present_rules(&self) -> Result<Snapshot> {
        let snapshot = self.take(Stage::Before)?;
        if self.follow_rules()? {
            return self.take(Stage::Before);
        }
        Ok(snapshot)
    }

    pub fn take(&self, stage: Stage) -> Result<Snapshot> {
        let latest = std::fs::read_to_string(self.latest_ref()).ok();
        let latest = latest.filter(|tree| !tree.is_empty());
        if latest.is_none() {
            // An index with no ref may name objects that have been pruned.
            self.git
                .index
                .iter()
                .for_each(|index| _ = std::fs::remove_file(index));
            let _ = std::fs::remove_file(self.rules_stamp());
        }
        let ignored = (stage == Stage::Before).then(|| self.start_listing_ignored());
        let commit = (stage == Stage::Before).then(|| self.start_finding_commit());
        let (new, modified) = self.list()?;
        // A new repository has none.
        let commit = commit.and_then(|finding| git::finish(finding.ok()?).ok());
        let ignored = ignored.map(|listing| self.save_ignored(listing?));
        let changes = self.sort(&new, &modified)?;
        let tree = match latest {
            Some(tree) if changes.stored.is_empty() && changes.removed.is_empty() => tree,
            _ => self.store_changes(&changes)?,
        };
        std::fs::write(self.store.join(KEPT_REFS).join(&tree), &tree)?;
        Ok(Snapshot {
            stage,
            root: self.root.display().to_string(),
            folder: self.folder.display().to_string(),
            tree,
            ignored: ignored.transpose()?.unwrap_or_default(),
            commit: text::decode(commit.unwrap_or_default()).trim().into(),
            left_out: changes.left_out,
            error: None,
        })
    }

    fn start_finding_commit(&self) -> Result<Child> {
        let mut command = git::plain_command();
        git::start(
            command
                .arg("-C")
                .arg(&self.root)
                .args(["rev-parse", "--verify", "HEAD"]),
        )
    }

    pub(super) fn latest_ref(&self) -> PathBuf {
        self.store.join(LATEST_REFS).join(&self.id)
    }

    /// Lists within the working folder, by the user's ignore rules.
    pub(super) fn ls_files(&self, git: &Git, kinds: &[&str]) -> Result<Command> {
        let mut place = OsString::from(":(top,literal)");
        place.push(self.folder.strip_prefix(&self.root)?);
        let mut command = git.command();
        command
            .args(["ls-files", "-z", "--exclude-standard"])
            .args(kinds);
        if self.users_git.rules.is_file() {
            command.arg("--exclude-from").arg(&self.users_git.rules);
        }
        command.arg("--").arg(place);
        Ok(command)
    }

    /// The files that the index lacks, and those that differ from it. The two are sought side by side.
    fn list(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let others = git::start(&mut self.ls_files(&self.git, &["--others"])?)?;
        let modified = self.git.run(&["diff-files", "-z", "--name-status"]);
        Ok((git::finish(others)?, modified?))
    }

    fn sort<'a>(&self, new: &'a [u8], modified: &'a [u8]) -> Result<Changes<'a>> {
        let mut changes = Changes::default();
        // The state folder may lie in the work tree.
        let state = files::without_links(&files::state_dir()?);
        for path in fields(new).filter(|path| !self.root.join(path).starts_with(&state)) {
            self.add(path, &mut changes);
        }
        let mut statuses = fields(modified);
        while let Some((status, path)) = statuses.next().zip(statuses.next()) {
            if status == Path::new("D") || !self.add(path, &mut changes) {
                changes.removed.push(path);
            }
        }
        ensure!(
            changes.bytes <= MOST_NEW_BYTES,
            "over {} GiB of files are new; add some to .gitignore",
            MOST_NEW_BYTES >> 30
        );
        Ok(changes)
    }

    /// Returns whether the file is to be stored. A folder here is another repository.
    fn add<'a>(&self, path: &'a Path, changes: &mut Changes<'a>) -> bool {
        let whole = self.root.join(path);
        let Ok(found) = whole.symlink_metadata() else {
            return false;
        };
        let is_usual = found.is_file()
            && found.len() <= LARGEST_FILE
            && access(&whole, AccessFlags::R_OK).is_ok();
        if !is_usual && !found.is_symlink() {
            changes.left_out.push(path.display().to_string());
            return false;
        }
        changes.bytes += found.len();
        changes.stored.push(path);
        true
    }

    /// Returns whether there was anything to do.
    pub(super) fn add_and_remove(&self, added: &[&Path], removed: &[&Path]) -> Result<bool> {
        let mut changes = Changes::default();
        for path in added {
            self.add(path, &mut changes);
        }
        changes.removed.extend(removed);
        if changes.stored.is_empty() && removed.is_empty() {
            return Ok(false);
        }
        self.store_changes(&changes).map(|_| true)
    }

    fn store_changes(&self, changes: &Changes) -> Result<String> {
        let _ = std::fs::remove_file(self.latest_ref());
        let mut paths = changes.stored.iter().chain(&changes.removed);
        if paths.any(|path| path.ends_with(".gitignore")) {
            let _ = std::fs::remove_file(self.rules_stamp());
        }
        self.note_private(&changes.stored)?;
        let remove = ["update-index", "--force-remove", "-z", "--stdin"];
        self.git.feed(&remove, &changes.removed)?;
        let add = [
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
        ];
        self.git.feed(&add, &changes.stored)?;
        let tree = self.git.write_tree()?;
        std::fs::write(self.latest_ref(), &tree)?;
        Ok(tree)
    }
}
