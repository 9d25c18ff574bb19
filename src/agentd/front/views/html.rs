//! `agentd replay --html`: one page with no scripts and no outside resources.
//!
//! The trace is read twice, for the scales and then for the rows, and a long turn waits in a file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tempfile::SpooledTempFile;

use super::{duration, events_until, patch, timeline};
use crate::agentd::client::mail;
use crate::agentd::store::folder::Folder;
use crate::common::secrets::{Environment, Secrets};
use crate::common::{files, json, text};
use crate::runner::known_keys;
use crate::snapshots;
use crate::trace::content::{describe, parse_prompt};
use crate::trace::{Block, Event, Kind, Message, Outcome, Snapshot, Stage, Totals};

const MOST_PATCH_BYTES: usize = 1 << 20;
const MOST_HELD_BYTES: usize = 1 << 20;
const PRIVATE: u32 = 0o600;

/// One turn's figures.
#[derive(Default)]
struct Turn {
    prompt: String,
    outcome: Option<Outcome>,
    /// Milliseconds of the model and of tools, in order.
    spans: Vec<(&'static str, u64)>,
    context: u64,
    cents: Option<f64>,
}

impl Turn {
    fn apply(&mut self, kind: &Kind) {
        match kind {
            Kind::AgentStart(start) => {
                *self = Self {
                    prompt: text::printable(&text::preview(&start.prompt, 120)).into(),
                    ..Self::default()
                }
            }
            Kind::InferEnd(end) => {
                self.spans.push(("model", end.duration_ms));
                self.context = self.context.max(end.usage.prompt());
                if let Some(cents) = end.cost_cents {
                    *self.cents.get_or_insert(0.0) += cents;
                }
            }
            Kind::ToolCall(_) => self.spans.push(("tool", 0)),
            // The calls that started together overlap, and end before the next one starts.
            Kind::ToolResult(result) => {
                if let Some(("tool", millis)) = self.spans.last_mut() {
                    *millis = result.duration_ms.max(*millis);
                }
            }
            Kind::Retry(retry) => self.spans.push(("wait", retry.delay_ms)),
            Kind::Result(result) => self.outcome = Some(result.outcome),
            _ => {}
        }
    }

    fn millis(&self) -> u64 {
        self.spans.iter().map(|(_, millis)| millis).sum()
    }
}

#[derive(Default)]
struct Scales {
    millis: f64,
    context: f64,
    cents: f64,
}

pub fn save(trace: &Path, title: &str, at: Option<u64>, page: &Path) -> Result<()> {
    let mut turn = Turn::default();
    let mut scales = Scales::default();
    let mut totals = Totals::default();
    for event in events_until(trace, at)? {
        let event = event?;
        totals.apply(&event);
        turn.apply(&event.kind);
        scales.millis = scales.millis.max(turn.millis() as f64);
        scales.context = scales.context.max(turn.context as f64);
        scales.cents = scales.cents.max(turn.cents.unwrap_or(0.0));
    }
    let mut out = BufWriter::new(open_page(page, trace)?);
    out.write_all(opening(title, totals).0.as_bytes())?;

    // A turn's figures come before its messages, and are known only after them.
    let new_spool = || tempfile::spooled_tempfile(MOST_HELD_BYTES);
    let mut messages = new_spool();
    let mut number = None;
    let mut open_snapshot = None;
    let secrets = match Folder::existing(title) {
        Ok(agent) => mail::known_secrets(&agent),
        Err(_) => known_keys::secrets_of(&Environment::own(), None, &[]),
    };
    let mut events = events_until(trace, at)?.peekable();
    while let Some(event) = events.next().transpose()? {
        turn.apply(&event.kind);
        messages.write_all(message(&event).0.as_bytes())?;
        if let Kind::Snapshot(snapshot) = &event.kind
            && let Some(before) = open_snapshot.replace(snapshot.clone())
            && snapshot.stage == Stage::After
        {
            messages.write_all(change(trace, &before, snapshot, &secrets).0.as_bytes())?;
        }
        number = number.or(event.turn);
        let next = events.peek().and_then(|next| next.as_ref().ok());
        if next.is_none() || matches!(event.kind, Kind::Result(_)) {
            let heading = number.take().map(|number| row(number, &turn, &scales));
            write_part(
                &mut out,
                heading,
                std::mem::replace(&mut messages, new_spool()),
            )?;
        }
    }
    Ok(out.flush()?)
}

/// It is written in place, since it may be a link, a pipe or a device.
fn open_page(page: &Path, trace: &Path) -> Result<File> {
    ensure!(
        !files::is_at(&File::open(trace)?, page),
        "the page would replace the trace"
    );
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(PRIVATE)
        .open(page)
        .with_context(|| format!("cannot write {}", page.display()))?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
    }
    Ok(file)
}

/// What lies between turns has no heading.
fn write_part(
    out: &mut impl Write,
    heading: Option<Markup>,
    mut messages: SpooledTempFile,
) -> io::Result<()> {
    if let Some(heading) = &heading {
        write!(out, "<details class=\"turn\">{}", heading.0)?;
    }
    messages.rewind()?;
    io::copy(&mut messages, out)?;
    if heading.is_some() {
        write!(out, "</details>")?;
    }
    Ok(())
}

fn opening(title: &str, totals: Totals) -> Markup {
    html! {
        (DOCTYPE)
        meta charset="utf-8";
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        meta name="viewport" content="width=device-width";
        title { (text::printable(title)) }
        style { (PreEscaped(include_str!("page.css"))) }
        h1 { (text::printable(title)) }
        p { (text::count(totals.turns, "turn")) " · " (text::count(totals.tokens, "token")) " · cost " (text::dollars(totals.cost_cents)) }
        .row.head {
            span { "Turn" } span { "Prompt" }
            span { "Time: " b.model { "model" } " " b.tool { "tools" } " " b.wait { "retry" } }
            span { "Context" } span { "Cost" } span { "Outcome" }
        }
    }
}

fn row(number: u64, turn: &Turn, scales: &Scales) -> Markup {
    let bar = |class: &str, value: f64, most: f64| {
        let style = format!("width:{:.2}%", 100.0 * value / most.max(1e-9));
        html! { i class=(class) style=(style) {} }
    };
    let outcome = turn
        .outcome
        .as_ref()
        .map_or("unfinished".into(), json::name);
    html! {
        summary.row {
            span { (number) }
            span.prompt { (turn.prompt) }
            span {
                .bar {
                    @for (class, millis) in turn.spans.iter().filter(|(_, millis)| *millis > 0) {
                        (bar(class, *millis as f64, scales.millis))
                    }
                }
                (duration(turn.millis()))
            }
            span { .bar { (bar("size", turn.context as f64, scales.context)) } (turn.context) }
            span { .bar { (bar("size", turn.cents.unwrap_or(0.0), scales.cents)) } (text::dollars(turn.cents)) }
            span class=(outcome) { (outcome) }
        }
    }
}

fn message(event: &Event) -> Markup {
    let body = match &event.kind {
        Kind::SessionStart(start) => start.configuration.system_text(),
        Kind::Configuration(configuration) => configuration.system_text(),
        Kind::AgentStart(start) => describe(&parse_prompt(&start.prompt)),
        Kind::InferEnd(end) => {
            let thoughts = end.content.iter().filter_map(|block| match block {
                Block::Thinking { text, .. } => Some(format!("(thinking) {text}\n\n")),
                _ => None,
            });
            thoughts.chain([describe(&end.content)]).collect()
        }
        Kind::Message(Message::User { content } | Message::Assistant { content, .. }) => {
            describe(content)
        }
        Kind::ToolCall(call) => format!("{:#}", call.tool_args),
        Kind::ToolResult(result) | Kind::Message(Message::Tool(result)) => result.output.clone(),
        Kind::Compaction(cut) => cut.summary.clone(),
        Kind::AgentError(error) => error.message.clone(),
        Kind::Retry(retry) => retry.error.clone(),
        Kind::Suspension(suspension) => suspension.message.clone(),
        Kind::Reset(reset) => reset.reason.clone(),
        _ => return html! {},
    };
    html! {
        details.message {
            summary { code { (event.seq.unwrap_or(0)) " " (event.kind.name()) } " " (text::printable(&timeline::details(&event.kind, false))) }
            pre { (text::printable(&body)) }
        }
    }
}

fn change(trace: &Path, before: &Snapshot, after: &Snapshot, secrets: &Secrets) -> Markup {
    let patch = match snapshots::diff(trace, before, after) {
        Ok(patch) if patch.is_empty() => return html! {},
        Ok(patch) => secrets.mask(text::decode(patch)).into_owned(),
        Err(error) => format!("{error:#}"),
    };
    let files = patch
        .lines()
        .filter(|line| line.starts_with("diff --git "))
        .count();
    html! {
        details.message open {
            summary { code { "changes" } " " (text::count(files as u64, "file")) }
            (patch::for_page(&text::elide(&patch, MOST_PATCH_BYTES)))
            @if !after.left_out.is_empty() {
                p { "Not looked at: " (text::printable(&after.left_out.join(", "))) }
            }
        }
    }
}
