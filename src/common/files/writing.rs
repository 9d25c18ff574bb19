//! Writes files so that they are private to their owner, and never half done.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::places::{follow_links, parent};

pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Opens for reading and appending, creating the file if need be.
pub fn open_private(path: &Path) -> Result<File> {
    let opened = OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Gives a file new content, all at once. A new file gets `mode`, less the umask.
///
/// Symbolic links, the mode and the owner are kept. A file with hard links, or one whose folder or
/// owner rules out a replacement, is written in place, which a crash can leave half done.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let path = follow_links(path)?;
    // Opening it first makes a read-only file refuse, as it would for any other writer.
    let old = match OpenOptions::new().write(true).open(&path) {
        Ok(file) => Some((file.metadata()?, file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let mut draft = match &old {
        None => draft_beside(&path, mode)?,
        Some((metadata, file)) if metadata.nlink() > 1 => return overwrite(file, content),
        Some((metadata, file)) => match draft_like(&path, metadata) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return overwrite(file, content);
            }
            draft => draft?,
        },
    };
    draft.as_file_mut().write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

fn draft_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(mode))
        .tempfile_in(parent(path))
}

/// With the owner and the mode of the file that it will replace.
fn draft_like(path: &Path, old: &fs::Metadata) -> io::Result<NamedTempFile> {
    let draft = draft_beside(path, 0o600)?;
    std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()))?;
    draft.as_file().set_permissions(old.permissions())?;
    Ok(draft)
}

/// [`replace`] for our own files.
pub fn save(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, 0o600).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes in place, so it needs no new space for content that fits the file's present blocks.
pub fn overwrite(mut file: &File, content: &[u8]) -> io::Result<()> {
    // Reserving the space first lets a full disk fail before any byte has changed.
    if !content.is_empty() {
        nix::fcntl::posix_fallocate(file, 0, content.len() as _)?;
    }
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}
