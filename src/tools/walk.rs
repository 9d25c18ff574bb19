//! Walks a tree in parallel, as `grep` and `find` both do: hidden files too, but not ignored ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::context::Workspace;
use crate::sys::thread;

/// For the calls that start beside this one.
const SPARE_THREADS: usize = 8;

static PARALLEL_WALK: Mutex<()> = Mutex::new(());

pub fn root(workspace: &Workspace, path: &str) -> Result<PathBuf, String> {
    let root = workspace.resolve(path);
    if root.exists() {
        Ok(root)
    } else {
        Err(format!("Path not found: {}", root.display()))
    }
}

/// Matches a file's name; or, if the glob has a slash, the end of its path.
pub struct Glob {
    matcher: GlobMatcher,
    by_name: bool,
    /// Paths are matched from here.
    base: PathBuf,
}

impl Glob {
    pub fn new(
        glob: &str,
        ignore_case: bool,
        workspace: &Workspace,
        root: &Path,
    ) -> Result<Self, String> {
        let by_name = !glob.contains('/');
        // A glob may repeat the folders that lead from the working one to `root`, and none above both.
        let base = match workspace.cwd.ancestors().find(|one| root.starts_with(one)) {
            Some(shared) if !glob.starts_with('/') => shared,
            _ => Path::new(""),
        };
        let glob = if by_name || glob.starts_with('/') {
            glob.into()
        } else {
            format!("**/{}", glob.trim_start_matches("./"))
        };
        let built = GlobBuilder::new(&glob)
            .literal_separator(true)
            .case_insensitive(ignore_case)
            .build();
        Ok(Self {
            matcher: built.map_err(|error| error.to_string())?.compile_matcher(),
            by_name,
            base: base.into(),
        })
    }

    pub fn matches(&self, entry: &DirEntry) -> bool {
        self.matcher.is_match(if self.by_name {
            Path::new(entry.file_name())
        } else {
            entry
                .path()
                .strip_prefix(&self.base)
                .unwrap_or(entry.path())
        })
    }
}

/// The first finds in the order of their paths, whatever the order in which they are made.
struct Firsts<T> {
    limit: usize,
    count: usize,
    by_path: BTreeMap<PathBuf, Vec<T>>,
}

impl<T> Firsts<T> {
    fn add(&mut self, path: PathBuf, items: Vec<T>) {
        self.count += items.len();
        self.by_path.insert(path, items);
        while let Some(last) = self.by_path.last_entry()
            && self.count - last.get().len() > self.limit
        {
            self.count -= last.remove().len();
        }
    }

    /// Whether enough has been found before this path, and so before all below it.
    fn end_before(&self, path: &Path) -> bool {
        self.count > self.limit
            && self
                .by_path
                .last_key_value()
                .is_some_and(|(last, _)| last < path)
    }
}

/// Gathers what the visitors find, in the order of the paths, until that is more than `limit`.
/// A visitor gets an entry and its path from `root`.
pub fn gather<T: Send, V>(
    workspace: &Workspace,
    root: &Path,
    limit: usize,
    visitor: impl Fn() -> V,
) -> Vec<T>
where
    V: FnMut(&DirEntry, &Path) -> Vec<T> + Send,
{
    let firsts = Mutex::new(Firsts {
        limit,
        count: 0,
        by_path: BTreeMap::new(),
    });
    let found = || firsts.lock().expect("no visitor panics");
    let mut walk = WalkBuilder::new(root);
    // Inside a repository, a `.gitignore` above its root has no say.
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    walk.hidden(false)
        .require_git(in_repository)
        .filter_entry(|entry| entry.file_name() != ".git");
    let visit_with = |visit: &mut V, entry: Result<DirEntry, ignore::Error>| {
        let Ok(entry) = entry else {
            return WalkState::Continue;
        };
        if workspace.cancel.is_cancelled() {
            return WalkState::Quit;
        }
        if found().end_before(entry.path()) {
            return WalkState::Skip;
        }
        let relative = entry
            .path()
            .strip_prefix(root)
            .ok()
            .filter(|_| entry.depth() > 0);
        let items = visit(&entry, relative.unwrap_or(Path::new(entry.file_name())));
        if !items.is_empty() {
            found().add(entry.into_path(), items);
        }
        WalkState::Continue
    };
    // The library panics if one of its threads cannot start. So one walk runs at a time, and only
    // with room to spare: a thread that has just ended may still count.
    let one_walk = PARALLEL_WALK.lock();
    let threads = thread::useful_count();
    if root.is_dir() && thread::has_room_for(2 * threads + SPARE_THREADS) {
        walk.threads(threads).build_parallel().run(|| {
            let mut visit = visitor();
            let visit_with = &visit_with;
            Box::new(move |entry| visit_with(&mut visit, entry))
        });
    } else {
        let mut visit = visitor();
        for entry in walk.build() {
            if visit_with(&mut visit, entry) == WalkState::Quit {
                break;
            }
        }
    }
    drop(one_walk);
    let by_path = std::mem::take(&mut found().by_path);
    by_path.into_values().flatten().collect()
}

pub fn limit_notice(limit: usize, what: &str) -> String {
    format!(
        "{limit} {what} limit reached. Use limit={} for more, or refine pattern",
        limit * 2
    )
}
