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
    History,
    /// The shim's responses and events against pi's.
    Rpc,
}

/// The ids of the rows that name this scope.
pub fn rows(scope: Scope) -> Vec<&'static str> {
    let label = match scope {
        Scope::Pi(version) => version,
        Scope::History => "cutover",
        Scope::Rpc => "shim",
    };
    let table = RUNBOOK
        .split_once("## Allowed differences")
        .map_or("", |(_, rest)| rest.split("\n## ").next().unwrap_or(rest));
    let row = |line: &'static str| {
        let (id, rest) = line.strip_prefix("| `")?.split_once("` |")?;
        rest.split('|')
            .next()?
            .split(',')
            .any(|place| place.trim() == label)
            .then_some(id)
    };
    table.lines().filter_map(row).collect()
}

/// A release that the table does not name may differ in any way that the named ones do.
pub fn rules(scope: Scope) -> Vec<Rule> {
    let ids = rows(scope);
    RULES
        .into_iter()
        .filter(|(id, _)| ids.is_empty() || ids.contains(id))
        .collect()
}

pub struct Judgement {
    /// A unified diff of what no rule explains.
    pub difference: Option<String>,
    pub used: Vec<&'static str>,
}

pub fn judge(ours: Value, theirs: Value, rules: Vec<Rule>) -> Judgement {
    let without = |skipped: &str| {
        [&ours, &theirs].map(|side| {
            let mut side = side.clone();
            for (_, rule) in rules.iter().filter(|(id, _)| *id != skipped) {
                rule(&mut side);
            }
            side
        })
    };
    let [mut left, mut right] = without("");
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
    let is_needed = |id: &&str| matches!(without(id), [left, right] if left != right);
    Judgement {
        difference: None,
        used: rules.iter().map(|(id, _)| *id).filter(is_needed).collect(),
    }
}
