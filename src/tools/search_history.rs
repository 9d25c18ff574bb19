//! `search_history`: finds in the trace what a compaction has taken out of the history.

use std::collections::HashSet;

use anyhow::{Context as _, Result};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{Context, Workspace};
use super::output::{ABORTED, MAX_BYTES, ToolOutcome};
use super::{Effect, Tool};
use crate::common::jsonl::Backward;
use crate::common::text;
use crate::trace::content::{calls_of, describe};
use crate::trace::{Block, Kind, Message, Withdrawal, read};

const MOST_MATCHES: usize = 20;
const MOST_MATCHES_IN_MESSAGE: usize = 4;
const BYTES_AROUND_MATCH: usize = 200;

pub struct SearchHistory;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A regular expression; letter case is ignored. Leave it out to read the message `at` whole
    pattern: Option<String>,
    /// The number of the message to start from; by default the latest
    at: Option<f64>,
}

impl Tool for SearchHistory {
    type Arguments = Arguments;
    const NAME: &str = "search_history";
    const DESCRIPTION: &str = "Search this whole conversation, newest first, also the part that \
        the summary has replaced. Use it for an exact detail that you no longer see.";
    const EFFECT: Effect = Effect::ReadsOnly;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        let work = move |workspace: &Workspace| {
            search(workspace, &arguments)
                .map(Into::into)
                .map_err(|error| format!("{error:#}"))
        };
        context.on_thread(work).await
    }
}

fn search(workspace: &Workspace, arguments: &Arguments) -> Result<String> {
    let trace = workspace
        .trace
        .as_deref()
        .context("this run keeps no record")?;
    let pattern = arguments
        .pattern
        .as_deref()
        .filter(|pattern| !pattern.is_empty());
    let mut builder = RegexMatcherBuilder::new();
    let matcher = pattern
        .map(|pattern| builder.case_insensitive(true).build(pattern))
        .transpose()?;
    let latest = arguments.at.map_or(u64::MAX, |at| at as u64);

    let mut found = Vec::new();
    let mut withdrawn = HashSet::new();
    let mut lines = Backward::open(trace, None)?;
    // It starts from the end even with `at`, or it would not know of a reset since.
    while let Some(line) = lines.next_line()? {
        anyhow::ensure!(!workspace.cancel.is_cancelled(), ABORTED);
        let event = read::parse(&line)?;
        match &event.kind {
            Kind::Reset(_) => break,
            kind => withdrawn.extend(refused_entries(kind)),
        }
        let seq = event.seq.unwrap_or(0);
        if withdrawn.remove(&seq) {
            continue;
        }
        let Some((speaker, said)) = message_in(event.kind).filter(|_| seq <= latest) else {
            continue;
        };
        let Some(matcher) = &matcher else {
            return Ok(format!(
                "[{seq} {speaker}] {}",
                text::elide(&said, MAX_BYTES)
            ));
        };
        found.extend(excerpt(matcher, &said).map(|words| format!("[{seq} {speaker}] {words}")));
        if found.len() == MOST_MATCHES {
            found.push(format!("Use at={} for older matches.", seq - 1));
            break;
        }
    }
    Ok(if found.is_empty() {
        "No matches found".into()
    } else {
        found.join("\n\n")
    })
}

/// What a hook has blocked, or the provider has refused, must stay unseen.
fn refused_entries(kind: &Kind) -> impl Iterator<Item = u64> {
    kind.withdrawn().iter().filter_map(|one| match one {
        Withdrawal::Entry { seq } => Some(*seq),
        _ => None,
    })
}

/// Who said what. Earlier searches are left out, as they would only match themselves.
fn message_in(kind: Kind) -> Option<(String, String)> {
    let reply = |content: &[Block]| {
        let calls = calls_of(content).filter(|call| call.name != SearchHistory::NAME);
        let calls: String = calls
            .map(|call| format!("\n{} {}", call.name, call.arguments))
            .collect();
        ("assistant".into(), describe(content) + &calls)
    };
    match kind {
        Kind::AgentStart(start) => Some(("user".into(), start.prompt)),
        Kind::Message(Message::User { content }) => Some(("user".into(), describe(&content))),
        Kind::InferEnd(end) if end.joins_history() => Some(reply(&end.content)),
        Kind::Message(Message::Assistant { content, .. }) => Some(reply(&content)),
        Kind::ToolResult(result) | Kind::Message(Message::Tool(result)) => {
            (result.tool_name != SearchHistory::NAME).then_some((result.tool_name, result.output))
        }
        _ => None,
    }
}

fn excerpt(matcher: &RegexMatcher, said: &str) -> Option<String> {
    let mut pieces = Vec::new();
    let mut shown_to = 0;
    while let Some(found) = matcher.find_at(said.as_bytes(), shown_to).ok()? {
        if pieces.len() == MOST_MATCHES_IN_MESSAGE {
            pieces.push("[It has more matches.]");
            break;
        }
        let start = said.floor_char_boundary(
            found
                .start()
                .saturating_sub(BYTES_AROUND_MATCH)
                .max(shown_to),
        );
        shown_to = said.ceil_char_boundary(found.start() + 2 * BYTES_AROUND_MATCH);
        pieces.push(&said[start..shown_to]);
        if shown_to == said.len() {
            break;
        }
    }
    (!pieces.is_empty()).then(|| pieces.join("\n...\n"))
}
