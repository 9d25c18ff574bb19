//! Notes when a part of the migration was last used, so that `audit` can tell who still needs it.

use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use crate::common::files;

pub const SHIM: &str = "pi-shim";
pub const STEERING: &str = "steering";

fn path(part: &str) -> Result<PathBuf> {
    Ok(files::state_dir()?.join("last-used").join(part))
}

/// A state folder that cannot be written is no reason to fail a caller.
pub fn mark(part: &str, place: &std::path::Path) {
    let _ = path(part).and_then(|path| {
        files::create_private_dir(files::parent(&path))?;
        let mut file = std::fs::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        // Overwriting is far cheaper than truncating, and only the first line is read.
        Ok(file.write_all(format!("{}\n", place.display()).as_bytes())?)
    });
}

/// When, and where.
pub fn last(part: &str) -> Option<(SystemTime, String)> {
    let path = path(part).ok()?;
    let place = std::fs::read_to_string(&path)
        .unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    Some((path.metadata().ok()?.modified().ok()?, place))
}
