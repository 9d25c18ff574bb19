//! The bearer tokens of the HTTP front: one that may do everything, and for each agent one that may only send to it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::common::{files, text};

const DIGITS: usize = 64;
const FEWEST_BYTES: usize = 16;

pub fn read_or_create(path: &Path) -> Result<String> {
    if !path.exists() {
        files::create_private_dir(files::parent(path))?;
        files::save(path, format!("{}\n", files::random_hex(DIGITS)).as_bytes())?;
    }
    read(path)
}

pub fn read(path: &Path) -> Result<String> {
    ensure!(
        path.metadata()?.permissions().mode() & 0o077 == 0,
        "others can read {0}; run chmod 600 {0}",
        path.display()
    );
    let token = text::read_authored(path)?.trim().to_owned();
    ensure!(
        token.len() >= FEWEST_BYTES,
        "the token in {} is too short; delete the file to get a new one",
        path.display()
    );
    Ok(token)
}
