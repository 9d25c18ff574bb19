//! `agentd status`: one row for each agent or run.

use jiff::Timestamp;

use crate::agentd::store::status::{Phase, Status};
use crate::common::{json, text};

const HEADER: [&str; 8] = [
    "NAME", "STATUS", "QUEUED", "TURNS", "TOKENS", "COST", "UPDATED", "SUMMARY",
];
const USUAL_SUMMARY_BYTES: usize = 60;
const PROBLEM_BYTES: usize = 400;

pub fn table(statuses: &[Status]) -> String {
    text::table(&HEADER, statuses.iter().map(row))
}

fn row(status: &Status) -> [String; 8] {
    let is_lower_bound = status.unpriced_calls > 0 && status.cost_cents.is_some();
    let has_problem = status.status == Phase::Failed || status.parked.is_some();
    let summary_bytes = if has_problem {
        PROBLEM_BYTES
    } else {
        USUAL_SUMMARY_BYTES
    };
    [
        status.name.clone(),
        json::name(&status.status),
        status.queued.to_string(),
        status.turns.to_string(),
        status.tokens.to_string(),
        text::dollars(status.cost_cents) + if is_lower_bound { "+" } else { "" },
        status.updated_at.map(age).unwrap_or_default(),
        text::preview(&status.summary, summary_bytes),
    ]
}

/// In the largest unit of which there are at least two.
fn age(at: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(at).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / length)
}
