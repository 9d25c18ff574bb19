//! A prompt that may be an extension's command is in no trace until pi is done with it. After a kill,
//! a supervisor would send it again. A note beside the trace keeps it from running twice.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::trace::read;

fn path(trace: &Path) -> PathBuf {
    trace.with_extension("command")
}

/// Returns false if an earlier runner has given pi this very prompt, for the same turn.
pub fn write(trace: &Path, prompt: &str) -> Result<bool> {
    if !prompt.starts_with('/') {
        return Ok(true);
    }
    let turns = read::standing(trace)?.totals.turns;
    let note = format!("{turns} {:x}", xxh3_64(prompt.as_bytes()));
    if std::fs::read_to_string(path(trace)).is_ok_and(|found| found == note) {
        return Ok(false);
    }
    std::fs::write(path(trace), note)?;
    Ok(true)
}

pub fn remove(trace: &Path) {
    let _ = std::fs::remove_file(path(trace));
}
