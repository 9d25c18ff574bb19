//! Notes when a part of the migration was last used, so that `audit` can tell who still needs it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::common::files;

pub const SHIM: &str = "pi-shim";
pub const STEERING: &str = "steering";

/// `audit` counts in days.
const PRECISION: Duration = Duration::from_secs(60);

/// For a part that is used many times a second.
pub struct Marker {
    part: &'static str,
    marked_at: Option<SystemTime>,
}

impl Marker {
    pub fn new(part: &'static str) -> Self {
        Self {
            part,
            marked_at: None,
        }
    }

    pub fn mark(&mut self, place: &Path) {
        let age = self.marked_at.and_then(|at| at.elapsed().ok());
        if age.is_none_or(|age| age > PRECISION) {
            self.marked_at = Some(SystemTime::now());
            mark(self.part, place);
        }
    }
}

fn path(part: &str) -> Result<PathBuf> {
    Ok(files::state_dir()?.join("last-used").join(part))
}

/// A state folder that cannot be written is no reason to fail a caller.
pub fn mark(part: &str, place: &Path) {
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
