//! Takes a snapshot. Only the files that have changed since the last are read.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};

use super::git::{self, fields};
use super::{KEPT_REFS, LATEST_REFS, WorkTree};
use crate::common::files;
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
    pub fn take(&self, stage: Stage) -> Result<Snapshot> {
        let latest_ref = self.store.join(LATEST_REFS).join(&self.id);
        let latest = std::fs::read_to_string(&latest_ref).ok();
        let latest = latest.filter(|tree| !tree.is_empty());
        if latest.is_none() {
            // An index with no ref may name objects that have been pruned.
            self.git
                .index
                .iter()
                .for_each(|index| _ = std::fs::remove_file(index));
        }
        let (new, modified) = self.list()?;
        let changes = self.sort(&new, &modified)?;
        let tree = match latest {
            Some(tree) if changes.stored.is_empty() && changes.removed.is_empty() => tree,
            _ => {
                let _ = std::fs::remove_file(&latest_ref);
                let tree = self.store_changes(&changes)?;
                std::fs::write(&latest_ref, &tree)?;
                tree
            }
        };
        std::fs::write(self.store.join(KEPT_REFS).join(&tree), &tree)?;
        Ok(Snapshot {
            stage,
            root: self.root.display().to_string(),
            folder: self.folder.display().to_string(),
            tree,
            left_out: changes.left_out,
            error: None,
        })
    }

    /// The files that the index lacks, and those that differ from it. The two are sought side by side.
    fn list(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut place = OsString::from(":(top,literal)");
        place.push(self.folder.strip_prefix(&self.root)?);
        let mut others = self.git.command();
        others.args(["ls-files", "-z", "--others", "--exclude-standard"]);
        let users_rules = self.root.join(".git/info/exclude");
        if users_rules.is_file() {
            others.arg("--exclude-from").arg(users_rules);
        }
        let others = git::start(others.arg("--").arg(&place))?;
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

    fn store_changes(&self, changes: &Changes) -> Result<String> {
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
        self.git.write_tree()
    }
}
