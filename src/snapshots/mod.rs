//! Snapshots of a working folder, as git trees in a store of our own.
//!
//! Of the user's repository only the ignore rules and the index are read. Nothing of it is
//! written, and neither its settings nor its filters apply, since a confined tool may have written those.

mod git;
mod ignored;
mod private;
mod restore;
mod take;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::files;
use crate::trace::{Snapshot, Stage};
use git::Git;
use ignored::UsersGit;
pub use restore::{Conflicts, Reverted, make_folder};

const FOLDER_NAME: &str = "snapshots";
/// A file in here keeps a tree from being pruned, and its time is that of the tree's last use.
const KEPT_REFS: &str = "refs/kept";
/// For each working folder, the tree that its index holds.
const LATEST_REFS: &str = "refs/latest";
const IGNORED_LISTS: &str = "ignored";
const PRIVATE_LIST: &str = "private";

/// Where the snapshots that this trace names are kept.
pub fn store_of(trace: &Path) -> PathBuf {
    trace.with_file_name(FOLDER_NAME)
}

/// The top of the git work tree that the folder is in.
pub fn root_of(folder: &Path) -> Option<PathBuf> {
    let real = files::without_links(folder);
    let root = real.ancestors().find(|one| one.join(".git").exists());
    root.map(PathBuf::from)
}

/// A failure is part of the event, as it must not stop the turn.
pub fn take(trace: &Path, folder: &Path, stage: Stage) -> Snapshot {
    let taken = WorkTree::open(&store_of(trace), folder).and_then(|tree| match stage {
        Stage::Before => tree.take_under_present_rules(),
        _ => tree.take(stage),
    });
    taken.unwrap_or_else(|error| Snapshot {
        stage,
        folder: files::without_links(folder).display().to_string(),
        error: Some(format!("{error:#}")),
        ..Snapshot::default()
    })
}

/// One working folder and the store, which is locked for as long as this lives.
pub struct WorkTree {
    git: Git,
    users_git: UsersGit,
    store: PathBuf,
    root: PathBuf,
    folder: PathBuf,
    /// Tells this folder's index and ref from those of an earlier one.
    id: String,
}

impl WorkTree {
    pub fn open(store: &Path, folder: &Path) -> Result<Self> {
        let folder = files::without_links(folder);
        let root = root_of(&folder)
            .ok_or_else(|| anyhow::anyhow!("{} is not in a git work tree", folder.display()))?;
        let lock = lock(store)?;
        Git::create(store)?;
        let id = format!("{:x}", xxh3_64(format!("{root:?}{folder:?}").as_bytes()));
        let index = store.join(format!("index-{id}"));
        // Only a git that was killed leaves this, since we hold the lock.
        let _ = std::fs::remove_file(index.with_extension("lock"));
        Ok(Self {
            git: Git::with_work_tree(store, &root, &index, lock),
            users_git: UsersGit::of(&root),
            store: store.into(),
            root,
            folder,
            id,
        })
    }
}

fn lock(store: &Path) -> Result<File> {
    files::create_private_dir(store)?;
    let file = files::open_private(&store.join("in-use"))?;
    file.lock()?;
    Ok(file)
}

/// A unified diff, with paths from the top of the work tree.
pub fn diff(trace: &Path, before: &Snapshot, after: &Snapshot) -> Result<Vec<u8>> {
    let git = Git::bare(&store_of(trace));
    let left_out = before.left_out.iter().chain(&after.left_out);
    let left_out: HashSet<&Path> = left_out.map(Path::new).collect();
    let [before, after] = [git.tree_of(before)?, git.tree_of(after)?];
    // A file that has grown too large to be held has not been deleted. Only such paths are named, as
    // all that are left out might not fit on a command line.
    let mut unseen = BTreeSet::new();
    if !left_out.is_empty() {
        let changed = git.run(&["diff-tree", "-r", "-z", "--name-only", before, after])?;
        for path in git::fields(&changed).flat_map(Path::ancestors) {
            if left_out.contains(Path::new(&*path.to_string_lossy())) {
                let mut pattern = OsString::from(":(exclude,literal)");
                pattern.push(path);
                unseen.insert(pattern);
            }
        }
    }
    let mut command = git.command();
    command.args([
        "diff-tree",
        "--patch",
        "--find-renames",
        before,
        after,
        "--",
    ]);
    git::finish(git::start(command.args(unseen))?)
}

/// Forgets the snapshots that were last taken before `cutoff`. Returns how many there were.
pub fn forget_older(store: &Path, cutoff: SystemTime, is_dry_run: bool) -> Result<usize> {
    if !store.join(KEPT_REFS).exists() {
        return Ok(0);
    }
    let _lock = lock(store)?;
    let trees = older_in(&store.join(KEPT_REFS), cutoff)?;
    if !trees.is_empty() && !is_dry_run {
        let lists = older_in(&store.join(IGNORED_LISTS), cutoff)?;
        trees
            .iter()
            .chain(&lists)
            .try_for_each(std::fs::remove_file)?;
        Git::bare(store).run(&["prune", "--expire=now"])?;
    }
    Ok(trees.len())
}

fn older_in(folder: &Path, cutoff: SystemTime) -> Result<Vec<PathBuf>> {
    let mut older = Vec::new();
    for entry in folder.read_dir().into_iter().flatten() {
        let entry = entry?;
        if entry.metadata()?.modified()? < cutoff {
            older.push(entry.path());
        }
    }
    Ok(older)
}

/// For a fork. Objects never change, so both stores can share their files.
pub fn copy_store(from: &Path, to: &Path) -> Result<()> {
    if !from.join(KEPT_REFS).exists() {
        return Ok(());
    }
    let _lock = lock(from)?;
    Git::create(to)?;
    if from.join(PRIVATE_LIST).exists() {
        std::fs::copy(from.join(PRIVATE_LIST), to.join(PRIVATE_LIST))?;
    }
    let parts = ["objects", KEPT_REFS, IGNORED_LISTS].map(|part| from.join(part));
    for part in parts.iter().filter(|part| part.exists()) {
        for entry in ignore::WalkBuilder::new(part)
            .standard_filters(false)
            .build()
        {
            let source = entry?.into_path();
            let target = to.join(source.strip_prefix(from)?);
            if source.is_dir() {
                files::create_private_dir(&target)?;
            } else if std::fs::hard_link(&source, &target).is_err() && !target.exists() {
                std::fs::copy(&source, &target)?;
            }
        }
    }
    Ok(())
}
