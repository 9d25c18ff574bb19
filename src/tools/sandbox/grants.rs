//! Landlock's rights only add up. To leave a path out, each of its siblings is granted by itself, and
//! so on up to the root. Such a list is out of date once one of those folders changes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A second change this soon after the first might leave a folder's time as it is.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Which file a path leads to, and for a folder that was listed, when it last changed.
type Version = Option<(u64, Option<SystemTime>)>;

#[derive(Default)]
pub struct Grants {
    roots: Vec<(PathBuf, Version)>,
    listed: Vec<(PathBuf, Version)>,
    is_uncertain: bool,
}

fn identity(path: &Path) -> Version {
    Some((path.metadata().ok()?.ino(), None))
}

fn version(folder: &Path) -> Version {
    let metadata = folder.metadata().ok()?;
    Some((metadata.ino(), metadata.modified().ok()))
}

impl Grants {
    /// Paths that cover the roots, and nothing that is left out. No path may have a link in it.
    pub fn all_but(&mut self, roots: &[PathBuf], left_out: &[PathBuf]) -> Vec<PathBuf> {
        let mut granted = Vec::new();
        for root in roots {
            self.roots.push((root.clone(), identity(root)));
            self.cover(root.clone(), left_out, &mut granted);
        }
        granted
    }

    fn cover(&mut self, path: PathBuf, left_out: &[PathBuf], granted: &mut Vec<PathBuf>) {
        if left_out.iter().any(|other| path.starts_with(other)) {
            return;
        }
        if !left_out.iter().any(|other| other.starts_with(&path)) {
            return granted.push(path);
        }
        if self.listed.iter().all(|(known, _)| *known != path) {
            let seen = version(&path);
            let age = seen.and_then(|(_, changed)| changed?.elapsed().ok());
            self.is_uncertain |= age.is_some_and(|age| age < CLOCK_TICK);
            self.listed.push((path.clone(), seen));
        }
        let Ok(entries) = path.read_dir() else {
            // It may be passed through and not listed, as `/home` often is.
            let next =
                |other: &PathBuf| Some(path.join(other.strip_prefix(&path).ok()?.iter().next()?));
            for known in left_out.iter().filter_map(next).collect::<Vec<_>>() {
                self.cover(known, left_out, granted);
            }
            return;
        };
        for entry in entries.flatten() {
            self.cover(entry.path(), left_out, granted);
        }
    }

    pub fn are_stale(&self) -> bool {
        self.is_uncertain
            || self
                .roots
                .iter()
                .any(|(path, seen)| identity(path) != *seen)
            || self
                .listed
                .iter()
                .any(|(path, seen)| version(path) != *seen)
    }
}
