//! Keeps a change from harming a file: one that changed since the model saw it, or is not UTF-8.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use crate::common::text;
use crate::trace::FileVersion;

/// What the model has seen of files. Its clones share what the running call has added.
#[derive(Clone)]
pub struct SeenFiles {
    earlier: Arc<IndexMap<String, String>>,
    by_this_call: Arc<OnceLock<FileVersion>>,
}

impl SeenFiles {
    pub fn new(earlier: Arc<IndexMap<String, String>>) -> Self {
        Self {
            earlier,
            by_this_call: Arc::default(),
        }
    }

    pub fn note(&self, path: &Path) {
        if let Some(present) = present_version(path) {
            let _ = self.by_this_call.set(present);
        }
    }

    pub fn noted(&self) -> Option<FileVersion> {
        self.by_this_call.get().cloned()
    }

    /// `None` if the model has never seen the file, or if it is gone.
    pub fn is_unchanged(&self, path: &Path) -> Option<bool> {
        let present = present_version(path)?;
        Some(*self.earlier.get(&present.path)? == present.version)
    }
}

fn present_version(path: &Path) -> Option<FileVersion> {
    let real_path = path.canonicalize().ok()?;
    let version = version_of(&real_path.metadata().ok()?);
    Some(FileVersion {
        path: real_path.display().to_string(),
        version,
    })
}

fn version_of(file: &Metadata) -> String {
    format!(
        "{}:{}.{}:{}",
        file.ino(),
        file.mtime(),
        file.mtime_nsec(),
        file.size()
    )
}

/// Refuses to put UTF-8 into a file that is in another encoding. ASCII is the same in most, but not
/// in UTF-16 or UTF-32, which have NUL bytes.
pub fn ensure_encoding_kept(name: &str, old: &[u8], new_text: &str) -> Result<(), String> {
    if memchr::memchr(0, old).is_some() {
        return Err(format!(
            "{name} was not changed. It has NUL bytes, so it is binary or UTF-16. Use bash for it."
        ));
    }
    if new_text.is_ascii() {
        return Ok(());
    }
    match text::first_line_not_utf8(old) {
        None => Ok(()),
        Some(line) => Err(format!(
            "{name} was not changed. It is not UTF-8 (see line {line}), and new text that is not \
             ASCII would damage it. Edit it in ASCII only, or convert it with iconv in bash."
        )),
    }
}
