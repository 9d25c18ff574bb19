//! git knows only whether a file can be run, and would bring a deleted key back open to all.
//! So the store lists each file and folder that it has seen closed to others, with its mode.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::git::{fields, records};
use super::{PRIVATE_LIST, WorkTree};

const OTHERS_MAY_READ: u32 = 0o004;

impl WorkTree {
    pub(super) fn note_private(&self, stored: &[&Path]) -> Result<()> {
        let with_folders: HashSet<&Path> =
            stored.iter().flat_map(|path| path.ancestors()).collect();
        let mut list = Vec::new();
        for path in with_folders.into_iter().filter(|path| *path != "") {
            if let Some(mode) = self
                .mode_of(path)
                .filter(|mode| mode & OTHERS_MAY_READ == 0)
            {
                list.extend(records(&[path, Path::new(&format!("{mode:o}"))]));
            }
        }
        let path = self.store.join(PRIVATE_LIST);
        let mut file = File::options().create(true).append(true).open(path)?;
        Ok(file.write_all(&list)?)
    }

    /// Those of the list that are not there now.
    pub(super) fn missing_private(&self) -> HashMap<PathBuf, u32> {
        let list = std::fs::read(self.store.join(PRIVATE_LIST)).unwrap_or_default();
        let mut missing = HashMap::new();
        let mut all = fields(&list);
        while let Some((path, mode)) = all.next().zip(all.next()) {
            if let Ok(mode) = u32::from_str_radix(&mode.to_string_lossy(), 8)
                && self.mode_of(path).is_none()
            {
                missing.insert(path.into(), mode);
            }
        }
        missing
    }

    /// Takes from the group and from others what they lacked then.
    pub(super) fn close_again(&self, private: HashMap<PathBuf, u32>) -> Result<()> {
        for (path, then) in private {
            let whole = self.root.join(&path);
            let is_behind_link = whole.canonicalize().is_ok_and(|real| real != whole);
            if let Some(now) = self.mode_of(&path).filter(|_| !is_behind_link) {
                std::fs::set_permissions(whole, Permissions::from_mode(now & (then | 0o700)))?;
            }
        }
        Ok(())
    }

    /// A link has none.
    pub(super) fn mode_of(&self, path: &Path) -> Option<u32> {
        let found = self.root.join(path).symlink_metadata().ok()?;
        (!found.is_symlink()).then(|| found.permissions().mode() & 0o777)
    }
}
