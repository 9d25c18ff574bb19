//! What git ignores as a change begins. If the change lifts a rule or moves such a file, the file
//! only looks new, and an undo must not delete it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::git::{self, GONE, fields};
use super::{IGNORED_LISTS, WorkTree};
use crate::common::files;
use crate::trace::Snapshot;

pub struct Ignored {
    paths: HashSet<PathBuf>,
    identities: HashSet<PathBuf>,
}

impl Ignored {
    /// Whether the file is one of them or lies in one, under its old name or a new one.
    pub fn covers(&self, root: &Path, path: &Path) -> bool {
        path.ancestors().any(|part| {
            let is_moved = || self.identities.contains(&identity(&root.join(part)));
            self.paths.contains(part) || is_moved()
        })
    }
}

/// A move keeps it. The time of birth tells a file from an earlier one with its inode.
fn identity(path: &Path) -> PathBuf {
    let Ok(found) = path.symlink_metadata() else {
        return "none".into();
    };
    let born = found.created().unwrap_or(UNIX_EPOCH);
    let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{}-{}", found.ino(), born.as_nanos()).into()
}

impl WorkTree {
    pub(super) fn start_listing_ignored(&self) -> Result<Child> {
        let kinds = ["--others", "--ignored", "--directory"];
        git::start(&mut self.ls_files(&self.git, &kinds)?)
    }

    /// Returns the name of the list.
    pub(super) fn save_ignored(&self, listing: Child) -> Result<String> {
        let output = git::finish(listing)?;
        let mut paths = fields(&output).peekable();
        let mut list = Vec::new();
        while let Some(path) = paths.next() {
            // git also names a folder that no rule matches, if all that is in it is ignored.
            if paths.peek().is_some_and(|next| next.starts_with(path)) {
                continue;
            }
            list.extend(git::records(&[path, &identity(&self.root.join(path))]));
        }
        let name = format!("{:x}", xxh3_64(&list));
        let folder = self.store.join(IGNORED_LISTS);
        files::create_private_dir(&folder)?;
        // A fork may share the old file, and a kill must not leave half of one.
        let draft = folder.join("draft");
        std::fs::write(&draft, list)?;
        std::fs::rename(draft, folder.join(&name))?;
        Ok(name)
    }

    pub(super) fn ignored_at(&self, snapshot: &Snapshot) -> Result<Ignored> {
        let name = Path::new(&snapshot.ignored).file_name().context(GONE)?;
        let list = std::fs::read(self.store.join(IGNORED_LISTS).join(name)).context(GONE)?;
        let all = || fields(&list).map(PathBuf::from);
        Ok(Ignored {
            paths: all().step_by(2).collect(),
            identities: all().skip(1).step_by(2).collect(),
        })
    }

    /// Of the files that a rule matches, our index is to hold just those that the user's does, as git
    /// goes on tracking these. Returns whether that took a change.
    pub(super) fn follow_rules(&self) -> Result<bool> {
        let users_index = self.users_git.own.join("index");
        let sources = [&users_index, &self.users_git.rules];
        let times = sources.map(|path| path.metadata().and_then(|found| found.modified()).ok());
        let stamp = format!("{times:?}");
        if std::fs::read_to_string(self.rules_stamp()).is_ok_and(|last| last == stamp) {
            return Ok(false);
        }
        let mut users = self.git.clone();
        users.index = Some(users_index);
        let kinds = ["--cached", "--ignored"];
        let tracked = git::start(&mut self.ls_files(&users, &kinds)?)?;
        let held = git::finish(git::start(&mut self.ls_files(&self.git, &kinds)?)?)?;
        // An index of a kind that needs its own repository, such as a sparse one, counts as empty.
        let tracked = git::finish(tracked).unwrap_or_default();
        let [tracked, held]: [HashSet<&Path>; 2] =
            [&tracked, &held].map(|output| fields(output).collect());

        let added: Vec<&Path> = tracked.difference(&held).copied().collect();
        let removed: Vec<&Path> = held.difference(&tracked).copied().collect();
        let has_changed = self.add_and_remove(&added, &removed)?;
        std::fs::write(self.rules_stamp(), stamp)?;
        Ok(has_changed)
    }

    /// Says when the rules were last followed. A change to a `.gitignore` removes it.
    pub(super) fn rules_stamp(&self) -> PathBuf {
        self.store.join(format!("rules-{}", self.id))
    }
}

/// What is read of the user's repository.
pub struct UsersGit {
    own: PathBuf,
    pub rules: PathBuf,
}

impl UsersGit {
    /// In a linked work tree or a submodule, `.git` is a file that names the folder.
    pub fn of(root: &Path) -> Self {
        let named_in = |file: PathBuf, prefix: &[u8]| {
            let content = std::fs::read(&file).ok()?;
            let name = content.strip_prefix(prefix)?.trim_ascii();
            Some(files::parent(&file).join(OsStr::from_bytes(name)))
        };
        let own = named_in(root.join(".git"), b"gitdir:").unwrap_or(root.join(".git"));
        let common = named_in(own.join("commondir"), b"").unwrap_or(own.clone());
        Self {
            own,
            rules: common.join("info/exclude"),
        }
    }
}
