//! `agentd logs`: the conversation of one or more runs, in the order of time.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use crate::agentd::store::folder::trace_of;
use crate::common::colour::Colour;
use crate::common::jsonl::{Backward, Forward, Line};
use crate::common::{files, json, text};
use crate::sys::watch::Watch;
use crate::tools;
use crate::trace::content::{describe, parse_prompt, text_of};
use crate::trace::{Header, Kind, Message, read};

const OUTPUT_LINES: usize = 6;

struct Source {
    /// Empty when there is only one.
    prefix: String,
    lines: Forward,
    next: Option<(Timestamp, String)>,
}

pub async fn show(
    ids: &[String],
    follow: bool,
    last: Option<usize>,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let traces = ids
        .iter()
        .map(|id| trace_of(id))
        .collect::<Result<Vec<_>>>()?;
    // Removing an agent moves its folder, of which a watch on the trace alone hears nothing.
    let folders = traces.iter().map(|trace| files::parent(trace));
    let watch = follow.then(|| Watch::new(folders)).transpose()?;
    let mut sources = Vec::new();
    for (id, trace) in ids.iter().zip(&traces) {
        let prefix = match as_json {
            _ if ids.len() == 1 => String::new(),
            true => format!("{{\"agent\":{},", serde_json::json!(id)),
            false => Colour::Bold.on(id) + " ",
        };
        let start = last.map_or(Ok(0), |count| start_of_last(trace, count, as_json))?;
        sources.push(Source {
            prefix,
            lines: Forward::open(trace, start)?,
            next: None,
        });
    }
    loop {
        for source in &mut sources {
            while source.next.is_none()
                && let Some(line) = source.lines.next_line()?
            {
                source.next = render(&line, &source.prefix, as_json)?;
            }
        }
        let are_all_gone = |sources: &[Source]| sources.iter().all(|one| one.lines.is_detached());
        let waiting = sources
            .iter_mut()
            .map(|source| &mut source.next)
            .filter(|next| next.is_some());
        let earliest = waiting.min_by_key(|next| next.as_ref().map(|(at, _)| *at));
        match (earliest.and_then(Option::take), &watch) {
            (Some((_, entry)), _) => writeln!(out, "{entry}")?,
            (None, None) => return Ok(()),
            (None, _) if are_all_gone(&sources) => return Ok(()),
            (None, Some(watch)) => {
                out.flush()?;
                tokio::select! {
                    changed = watch.changed() => changed?,
                    () = crate::sys::stdio::stdout_abandoned() => return Ok(()),
                }
            }
        }
    }
}

pub fn start_of_last(trace: &Path, mut count: usize, as_json: bool) -> Result<u64> {
    let mut lines = Backward::open(trace, None)?;
    while count > 0
        && let Some(line) = lines.next_line()?
    {
        count -= usize::from(render(&line, "", as_json)?.is_some());
    }
    Ok(lines.offset())
}

fn render(line: &Line, prefix: &str, as_json: bool) -> Result<Option<(Timestamp, String)>> {
    if as_json {
        let timestamp =
            line.parse(|bytes| Ok(serde_json::from_slice::<Header>(bytes)?.timestamp))?;
        let event = String::from_utf8_lossy(&line.bytes[usize::from(!prefix.is_empty())..]);
        return Ok(Some((timestamp, format!("{prefix}{event}"))));
    }
    let event = read::parse(line)?;
    let Some((colour, label, body)) = entry(event.kind) else {
        return Ok(None);
    };
    let time = Colour::Dim.on(&event.timestamp.strftime("%m-%d %H:%M:%S").to_string());
    let body = indented(&body);
    Ok(Some((
        event.timestamp,
        format!("{prefix}{time} {} {body}", colour.on(&label)),
    )))
}

/// The indent keeps a line of content from passing for an entry of its own.
pub(super) fn indented(body: &str) -> String {
    text::printable(body.trim_end()).replace('\n', "\n    ")
}

pub(super) fn entry(kind: Kind) -> Option<(Colour, String, String)> {
    let said = |colour, label: &str, body: String| {
        (!text::is_blank(&body)).then(|| (colour, format!("{label}:"), body))
    };
    match kind {
        Kind::AgentStart(start) => {
            said(Colour::Cyan, "user", describe(&parse_prompt(&start.prompt)))
        }
        Kind::Message(Message::User { content }) => said(Colour::Cyan, "user", describe(&content)),
        Kind::Message(Message::Assistant { content, .. }) => {
            said(Colour::Green, "agent", text_of(&content))
        }
        Kind::InferEnd(end) if !end.summary && !end.probe => {
            said(Colour::Green, "agent", text_of(&end.content))
        }
        Kind::ToolCall(call) => said(
            Colour::Yellow,
            &text::preview(&call.tool_name, 64),
            tools::gist(&call.tool_args),
        ),
        Kind::ToolResult(result) | Kind::Message(Message::Tool(result)) => {
            let mut lines: Vec<_> = result
                .output
                .lines()
                .take(OUTPUT_LINES)
                .map(|line| text::elide(line, 200))
                .collect();
            let more = result.output.lines().count() - lines.len();
            lines.extend(
                (more > 0).then(|| format!("[{}]", text::count(more as u64, "more line")).into()),
            );
            if result.success {
                said(Colour::Dim, "output", lines.join("\n"))
            } else {
                said(Colour::Red, "error", lines.join("\n"))
            }
        }
        Kind::Suspension(suspension) => said(Colour::Red, "parked", suspension.message),
        Kind::Snapshot(snapshot) => said(Colour::Red, "no snapshot", snapshot.error?),
        Kind::Retry(retry) => said(Colour::Red, "retry", retry.error),
        Kind::Compaction(cut) => said(
            Colour::Dim,
            "compacted",
            format!("from about {} tokens", cut.tokens_before),
        ),
        Kind::Reset(reset) => said(Colour::Dim, "reset", reset.reason),
        Kind::Result(result) => said(Colour::Red, &json::name(&result.outcome), result.error?),
        _ => None,
    }
}
