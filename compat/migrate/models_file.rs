//! Adds an entry to `models.yaml`, and leaves the others as they are.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use crate::common::files;
use crate::provider::entries::{Entries, Entry};

/// Returns the entry's name, which is made unique if a different entry has it.
pub fn add(path: &Path, entry: &Entry) -> Result<String> {
    let before: Entries = if path.exists() {
        Entries::load(Some(path))?
    } else {
        Entries::default()
    };
    let names = [entry.name.clone()]
        .into_iter()
        .chain((2..).map(|number| format!("{}-{number}", entry.name)));
    let mut candidates = names.map(|name| Entry {
        name,
        ..entry.clone()
    });
    let entry = candidates
        .find(|entry| before.named(&entry.name).is_none_or(|taken| taken == entry))
        .unwrap_or_default();
    if before.named(&entry.name).is_some() {
        return Ok(entry.name);
    }
    let wanted: Vec<Entry> = [&entry].into_iter().chain(before.iter()).cloned().collect();
    let old = std::fs::read_to_string(path).unwrap_or_default();
    let mut text = spliced(&old, &serde_saphyr::to_string(&vec![&entry])?);
    let reads_right =
        |read: Entries| read.iter().eq(&wanted) && read.default_model == before.default_model;
    if !Entries::parse(text.trim_start_matches('\u{feff}'), "").is_ok_and(reads_right) {
        // A list in flow style takes no new line. Its entries are kept, though not its comments.
        text = serde_saphyr::to_string(&Entries {
            models: Some(wanted),
            ..before
        })?;
    }
    files::create_private_dir(files::parent(path))?;
    if path.exists() {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
    }
    files::save(path, text.as_bytes()).map(|()| entry.name)
}

/// Puts `item` at the head of the list, in the indentation that the list has.
fn spliced(old: &str, item: &str) -> String {
    let end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<String> = old.lines().map(String::from).collect();
    let at = lines
        .iter()
        .position(|line| {
            line.trim_start_matches('\u{feff}')
                .to_lowercase()
                .starts_with("models:")
        })
        .unwrap_or_else(|| {
            lines.push("models:".into());
            lines.len() - 1
        });
    let indent = lines[at..]
        .iter()
        .find(|line| line.trim_start().starts_with('-'))
        .map_or(2, |line| line.len() - line.trim_start().len());
    lines.splice(
        at + 1..at + 1,
        item.lines().map(|line| " ".repeat(indent) + line),
    );
    lines.join(end) + end
}
