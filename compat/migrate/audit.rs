//! `audit`: what would break if `compat/` were deleted today.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use grep_matcher::Matcher;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};

use super::current::adapter_of;
use super::plan::{Plan, Wishes};
use super::{replacements, say};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::Spec;
use crate::common::text;
use crate::compat::pi::needs::Need;
use crate::compat::{host, usage};

/// The flag as a shell or an argument list spells it, the steering file, and our own adapters.
const MENTION: &str = r#"--mode["'`\s,=\\-]{1,80}rpc\b|AGENT_STEERING_FILE|\bpi-(shim|runner|host)\b|agent-migrate\s+steering"#;
const NOT_CALLERS: [&str; 3] = [".git", "node_modules", "target"];

/// Returns whether nothing blocks the deletion.
pub fn audit(dir: Option<&Path>, days: u32) -> Result<bool> {
    let mut blockers = Vec::new();
    for folder in Folder::all()? {
        match Spec::read(&folder) {
            Ok(spec) if adapter_of(&spec) == Some(host::NAME) => {
                blockers.push(what_keeps_host(&folder, &spec));
            }
            Ok(spec) if adapter_of(&spec).is_some() => blockers.push(format!(
                "{0} is on pi; `agent-migrate cutover {0}` moves it",
                folder.name
            )),
            Ok(_) => {}
            Err(error) => blockers.push(format!("{} cannot be checked: {error:#}", folder.name)),
        }
    }
    for (part, title) in [
        (usage::SHIM, "pi-shim"),
        (usage::STEERING, "the steering bridge"),
    ] {
        let recent = usage::last(part).filter(|(at, _)| {
            at.elapsed().unwrap_or_default() < Duration::from_hours(24 * u64::from(days))
        });
        if let Some((at, place)) = recent {
            blockers.push(format!(
                "{title} was used at {:.0}, in {place}",
                jiff::Timestamp::try_from(at)?
            ));
        }
    }
    if let Some(dir) = dir {
        blockers.extend(mentions(dir)?);
    }
    blockers.iter().try_for_each(say)?;
    let unsearched = if dir.is_some() {
        ""
    } else {
        "; no folder was searched for callers"
    };
    match blockers.len() {
        0 => say(format_args!("nothing blocks the deletion{unsearched}"))?,
        count => say(format_args!(
            "the deletion is blocked by {}{unsearched}",
            text::count(count as u64, "thing")
        ))?,
    }
    Ok(blockers.is_empty())
}

fn what_keeps_host(folder: &Folder, spec: &Spec) -> String {
    let name = &folder.name;
    match Plan::make(folder, spec, &Wishes::default()) {
        Ok(Plan::Host(needs)) => {
            let line = |need: &Need| format!("\n  - {need}: {}", replacements::of(need));
            let lines: String = needs.iter().map(line).collect();
            format!("{name} is on pi-host, which weighs as much as pi, for:{lines}")
        }
        Ok(Plan::Agent(_)) => {
            format!("{name} no longer needs pi-host; `agent-migrate cutover {name}` moves it")
        }
        Err(error) => format!("{name} is on pi-host: {error:#}"),
    }
}

fn mentions(dir: &Path) -> Result<Vec<String>> {
    dir.metadata()
        .with_context(|| format!("cannot read {}", dir.display()))?;
    let matcher = grep_regex::RegexMatcher::new(MENTION)?;
    let mut searcher = SearcherBuilder::new()
        .multi_line(true)
        .binary_detection(BinaryDetection::quit(0))
        .build();
    // Ignored files are searched too: a `.env` is just where such a setting lives.
    let mut walk = ignore::WalkBuilder::new(dir);
    walk.standard_filters(false)
        .sort_by_file_path(Path::cmp)
        .filter_entry(|entry| !NOT_CALLERS.iter().any(|name| entry.file_name() == *name));
    let mut found = Vec::new();
    for entry in walk.build() {
        let entry = entry?;
        let note_line = sinks::Lossy(|number, line| {
            // The rest of the line may hold a key.
            let mention = matcher
                .find(line.as_bytes())?
                .map_or("", |found| &line[found]);
            found.push(format!(
                "{}:{number}: {}",
                entry.path().display(),
                text::preview(mention, 120)
            ));
            Ok(true)
        });
        if entry.path().is_file() {
            searcher
                .search_path(&matcher, entry.path(), note_line)
                .with_context(|| format!("cannot read {}", entry.path().display()))?;
        }
    }
    Ok(found)
}
