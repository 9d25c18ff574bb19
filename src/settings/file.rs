//! Reads settings from the front matter of a file that a person wrote.

use anyhow::{Result, bail};

use super::{Given, Settings, check_key, keys_of};
use crate::common::document::Document;

/// Front matter that begins further down than this is taken for part of the text.
const SUSPECT_LINES: usize = 5;

/// Each kind of file has its own keys beside the settings.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// It may also have keys for people and for other programs.
    Script,
    Settings,
    Agent,
}

pub fn read_front_matter(document: &Document, kind: FileKind) -> Result<Given> {
    let mut known = keys_of::<Settings>();
    match kind {
        FileKind::Script => known.extend(["name", "description"]),
        FileKind::Agent => known = super::agent_keys(),
        FileKind::Settings if !document.has_front_matter() => {
            bail!(
                "{}: line 1: settings go between two lines of ---",
                document.path.display()
            )
        }
        FileKind::Settings => {}
    }
    if !document.has_front_matter() {
        refuse_stray_settings(document, &known)?;
    }
    document.check_keys(|key| {
        if kind == FileKind::Script && key.starts_with("x_") {
            Ok(())
        } else {
            check_key(key, &known)
        }
    })?;
    Given::from_document::<Settings>(document)
}

/// Settings that lack their opening `---`, or have text above it, would pass for instructions.
fn refuse_stray_settings(document: &Document, known: &[&str]) -> Result<()> {
    let sets_a_key = |line: &&str| {
        line.split_once(':')
            .is_some_and(|(key, _)| known.contains(&key))
    };
    let Some(stray) = document.body.lines().take(SUSPECT_LINES).find(sets_a_key) else {
        return Ok(());
    };
    if document.body.lines().any(|line| line.trim_end() == "---") {
        bail!(
            "{}: {stray:?} is not in the front matter, which must begin with --- on the first line",
            document.path.display()
        );
    }
    Ok(())
}
