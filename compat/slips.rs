//! Refuses what a person who comes from pi may give the core by mistake.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::common::jsonl::Line;

pub fn ensure_is_not_pi(runner: &str) -> Result<()> {
    ensure!(
        runner != "pi",
        "pi itself is no runner; name pi-runner or pi-host"
    );
    Ok(())
}

/// For a line of what is taken to be a trace.
pub fn ensure_begins_no_session(line: &Line) -> Result<()> {
    if line.start == 0 && line.contains("\"session\"") {
        let fields: Value = line.parse(|bytes| serde_json::from_slice(bytes))?;
        ensure!(
            fields["type"] != "session",
            "that is a session of pi's, and no trace; `agent-migrate import` makes one of it"
        );
    }
    Ok(())
}
