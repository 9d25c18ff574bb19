//! `agentd status`: one row for each agent or run.

use jiff::Timestamp;

use crate::agentd::store::spent::{Amount, OfTurn, Spent};
use crate::agentd::store::status::{Phase, Status};
use crate::common::{json, text};
use crate::runner::approval::describe;

const HEADER: [&str; 8] = [
    "NAME", "STATUS", "QUEUED", "TURNS", "TOKENS", "COST", "UPDATED", "SUMMARY",
];
const USUAL_SUMMARY_BYTES: usize = 60;
const PROBLEM_BYTES: usize = 400;

fn table(statuses: &[Status]) -> String {
    text::table(&HEADER, statuses.iter().map(row))
}

/// The table, and below it all that waits for a person.
pub fn report(statuses: &[Status]) -> String {
    let mut report = table(statuses);
    for status in statuses {
        let Some(call) = &status.waiting else {
            continue;
        };
        let id = text::printable(&call.call_id);
        report += &format!(
            "\n\n{} waits for approval of the call {id}:\n{}",
            status.name,
            describe(call)
        );
        let is_news = |words: &&String| !words.is_empty() && call.tool_args["question"] != **words;
        if let Some(question) = status.question.as_ref().filter(is_news) {
            report += &format!("\nThe gate says: {}", text::printable(question));
        }
    }
    if statuses.iter().any(|status| status.outdated) {
        report += "\n\nThose marked old run a program that has since been replaced; `agentd restart` them.";
    }
    report
}

/// For `--since`: a row for each that has spent anything, and a total.
pub fn spending(statuses: &[Status]) -> String {
    let mut rows = Vec::new();
    let mut total = Amount::default();
    for status in statuses {
        let Some(spent) = status
            .since
            .as_ref()
            .filter(|spent| !spent.turns.is_empty())
        else {
            continue;
        };
        rows.push(amount_row(
            status.name.clone(),
            spent.turns.len().to_string(),
            spent.amount,
        ));
        total.add(spent.amount);
    }
    rows.push(amount_row("total".into(), String::new(), total));
    text::table(&["NAME", "TURNS", "TOKENS", "COST"], rows)
}

/// The same for one agent, turn by turn.
pub fn spending_by_turn(spent: &Spent) -> String {
    let row = |one: &OfTurn| {
        let label = match (one.n, one.turn) {
            (Some(n), _) => n.to_string(),
            (None, Some(turn)) => format!("turn {turn}"),
            (None, None) => "-".into(),
        };
        amount_row(label, age(one.at), one.amount)
    };
    let total = amount_row("total".into(), String::new(), spent.amount);
    text::table(
        &["PROMPT", "WHEN", "TOKENS", "COST"],
        spent.turns.iter().map(row).chain([total]),
    )
}

fn amount_row(first: String, second: String, amount: Amount) -> [String; 4] {
    let cents = if amount.tokens == 0 && amount.unpriced_calls == 0 {
        Some(0.0)
    } else {
        amount.cost_cents
    };
    [
        first,
        second,
        amount.tokens.to_string(),
        cost(cents, amount.unpriced_calls),
    ]
}

/// A plus marks a lower bound.
fn cost(cents: Option<f64>, unpriced_calls: u64) -> String {
    let is_lower_bound = unpriced_calls > 0 && cents.is_some();
    text::dollars(cents) + if is_lower_bound { "+" } else { "" }
}

pub(super) fn phase(status: &Status) -> String {
    json::name(&status.status) + if status.outdated { ", old" } else { "" }
}

fn row(status: &Status) -> [String; 8] {
    let has_problem = status.status == Phase::Failed || status.parked.is_some();
    let summary_bytes = if has_problem {
        PROBLEM_BYTES
    } else {
        USUAL_SUMMARY_BYTES
    };
    [
        status.name.clone(),
        phase(status),
        status.queued.to_string(),
        status.turns.to_string(),
        status.tokens.to_string(),
        cost(status.cost_cents, status.unpriced_calls),
        status.updated_at.map(age).unwrap_or_default(),
        text::preview(&status.summary, summary_bytes),
    ]
}

/// In the largest unit of which there are at least two.
pub(super) fn age(at: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(at).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / length)
}
