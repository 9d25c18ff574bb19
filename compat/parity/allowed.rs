//! The table of allowed differences, and the comparison that applies it.
//!
//! The table is the one in `MIGRATION.md`. Each row has a rule, which takes that one difference out of
//! both sides. A row counts as used only if the two sides differ without its rule.

use serde_json::Value;
use similar::TextDiff;

use super::edits::Rule;
use super::rules::RULES;

const RUNBOOK: &str = include_str!("../../MIGRATION.md");
const DIFF_LINES: usize = 60;

/// Where a row applies.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// `agent` against this release of pi.
    Pi(&'a str),
    /// The check before a cutover.
    Cutover,
    /// The shim's responses and events against those of this release.
    Rpc(&'a str),
    /// The same, with the host.
    Host,
}

struct Row {
    id: &'static str,
    places: Vec<&'static str>,
    difference: &'static str,
}

fn table() -> impl Iterator<Item = Row> {
    let sections = RUNBOOK.split("\n## ");
    let section = sections.filter(|text| text.starts_with("Allowed differences"));
    section.flat_map(str::lines).filter_map(|line| {
        let mut cells = line.strip_prefix("| `")?.split('|').map(str::trim);
        Some(Row {
            id: cells.next()?.trim_end_matches('`'),
            places: cells.next()?.split(", ").collect(),
            difference: cells.next()?,
        })
    })
}

fn version_numbers(version: &str) -> Option<Vec<u64>> {
    let release = version.split('-').next()?;
    release.split('.').map(|part| part.parse().ok()).collect()
}

/// The release whose rows hold for this one: itself if the table names it, and otherwise the nearest.
pub fn listed_release(version: &str) -> &'static str {
    let own = version_numbers(version).unwrap_or_default();
    let distance = |listed: &&str| {
        let numbers = version_numbers(listed).unwrap_or_default();
        let pairs = numbers.iter().zip(&own);
        pairs.map(|(a, b)| a.abs_diff(*b)).collect::<Vec<_>>()
    };
    let places = table().flat_map(|row| row.places);
    let releases = places.filter(|place| version_numbers(place).is_some());
    releases.min_by_key(distance).unwrap_or_default()
}

/// The ids of the rows that name this scope.
pub fn rows(scope: Scope) -> Vec<&'static str> {
    let label = match scope {
        Scope::Pi(version) => listed_release(version).into(),
        Scope::Cutover => "cutover".into(),
        Scope::Host => "host".into(),
        Scope::Rpc(version) => format!("shim {version}"),
    };
    let named = table().filter(|row| row.places.contains(&&*label));
    named.map(|row| row.id).collect()
}

pub fn rules(scope: Scope) -> Vec<Rule> {
    let ids = rows(scope);
    let named = RULES.into_iter().filter(|(id, _)| ids.contains(id));
    named.collect()
}

/// What that row says, for a person.
pub fn describe(id: &str) -> String {
    let row = table().find(|row| row.id == id);
    format!("{id}: {}", row.map_or("", |row| row.difference))
}

pub struct Judgement {
    /// A unified diff of what no rule explains.
    pub difference: Option<String>,
    pub used: Vec<&'static str>,
}

fn edited(mut side: Value, rules: &[Rule]) -> Value {
    rules.iter().for_each(|(_, rule)| rule(&mut side));
    side
}

pub fn is_same(ours: Value, theirs: Value, rules: &[Rule]) -> bool {
    edited(ours, rules) == edited(theirs, rules)
}

pub fn judge(ours: Value, theirs: Value, rules: Vec<Rule>) -> Judgement {
    let [mut left, mut right] = [&ours, &theirs].map(|side| edited(side.clone(), &rules));
    if let Some((path, ..)) = crate::common::json::first_difference(&left, &right) {
        left.sort_all_objects();
        right.sort_all_objects();
        let left = format!("{left:#}\n");
        let right = format!("{right:#}\n");
        let diff = TextDiff::configure()
            .timeout(std::time::Duration::from_secs(2))
            .diff_lines(&left, &right)
            .unified_diff()
            .to_string();
        let lines: Vec<_> = diff
            .lines()
            .take(DIFF_LINES)
            .map(|line| crate::common::text::elide(line, 300))
            .collect();
        return Judgement {
            difference: Some(format!("first at {path}\n{}", lines.join("\n"))),
            used: Vec::new(),
        };
    }
    let is_needed = |id: &&str| {
        let mut others = rules.clone();
        others.retain(|(other, _)| other != id);
        !is_same(ours.clone(), theirs.clone(), &others)
    };
    Judgement {
        difference: None,
        used: rules.iter().map(|(id, _)| *id).filter(is_needed).collect(),
    }
}
