//! `agentd debug`: what the model was given at some point, rebuilt by the runner's own fold.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::common::colour::Colour;
use crate::common::{json, text};
use crate::runner::request::{self, Content};
use crate::trace::content::describe;
use crate::trace::history::NO_RESULT;
use crate::trace::*;

#[derive(Serialize)]
struct Context {
    seq: u64,
    model: String,
    estimated_tokens: u64,
    system: Vec<Part>,
    tools: Vec<Part>,
    messages: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    /// A section's or a tool's name, or a message's role.
    name: String,
    source: String,
    bytes: usize,
    text: String,
    #[serde(skip_serializing_if = "json::is_default")]
    thinking: String,
    #[serde(skip_serializing_if = "json::is_default")]
    calls: Vec<Call>,
}

fn part(name: &str, source: String, text: String) -> Part {
    Part {
        name: name.into(),
        source,
        bytes: text.len(),
        text,
        thinking: String::new(),
        calls: Vec::new(),
    }
}

fn rebuild(trace: &Path, at: Option<u64>) -> Result<Context> {
    let end = read::offset_after_named(trace, at)?;
    let mut state = read::state(trace, Some(end))?;
    state.configure(
        read::session(trace, Some(end))?
            .unwrap_or_default()
            .configuration,
    );
    let purpose = match read::event_before(trace, end)? {
        Some(Event {
            kind: Kind::InferStart(start),
            ..
        }) => start.purpose,
        _ => Purpose::default(),
    };
    let Content {
        configuration,
        history,
        ..
    } = request::content(&state, &purpose);
    let estimated_tokens = if purpose == Purpose::default() {
        state.context_tokens()
    } else {
        configuration.preamble().tokens() + history.measure().tokens()
    };

    let section =
        |section: &Section| part(&section.name, section.source.clone(), section.text.clone());
    let tool = |tool: &ToolSpec| {
        part(
            &tool.name,
            "tool".into(),
            format!("{} {}", tool.description, tool.parameters),
        )
    };
    Ok(Context {
        seq: state.seq,
        estimated_tokens,
        model: configuration.model.clone(),
        system: configuration.system_prompt.iter().map(section).collect(),
        tools: configuration.tools.iter().map(tool).collect(),
        messages: history.entries().iter().flat_map(messages).collect(),
    })
}

fn messages(entry: &Entry) -> Vec<Part> {
    let (role, what) = match entry.item {
        Item::Summary { .. } => ("user", "compaction"),
        Item::User(_) => ("user", "prompt"),
        Item::Reply { .. } => ("assistant", "reply"),
    };
    let content = entry.item.content();
    let mut parts = vec![part(
        role,
        format!("{what} at seq {}", entry.seq),
        describe(&content),
    )];
    for block in content.iter() {
        if let Block::Thinking { text, .. } = block {
            parts[0].thinking += text;
            parts[0].bytes += text.len();
        }
    }
    for (call, result) in entry.item.exchanges() {
        parts[0].calls.push(call.clone());
        parts[0].bytes += call.arguments.to_string().len();
        parts.push(part(
            "tool",
            format!("{} {}", call.name, call.id),
            result.map_or(NO_RESULT, |result| &result.output).into(),
        ));
    }
    parts
}

pub fn show(
    trace: &Path,
    at: Option<u64>,
    full: bool,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let context = rebuild(trace, at)?;
    if as_json {
        return Ok(out.write_all(&json::line(&context))?);
    }
    let title = format!(
        "{} at seq {}: about {} tokens",
        context.model, context.seq, context.estimated_tokens
    );
    writeln!(out, "{}\n", Colour::Bold.on(&title))?;
    let parts = context
        .system
        .iter()
        .chain(&context.tools)
        .chain(&context.messages);
    let whole = |part: &Part| {
        let thinking = (!part.thinking.is_empty()).then(|| format!("(thinking) {}", part.thinking));
        let calls = part
            .calls
            .iter()
            .map(|call| format!("→ {} {}", call.name, call.arguments));
        thinking
            .into_iter()
            .chain([part.text.clone()])
            .chain(calls)
            .collect::<Vec<_>>()
            .join("\n")
    };
    if !full {
        let row = |part: &Part| {
            [
                part.name.clone(),
                text::elide(&part.source, 48).into(),
                part.bytes.to_string(),
                text::preview(&whole(part), 60),
            ]
        };
        return Ok(writeln!(
            out,
            "{}",
            text::table(&["PART", "SOURCE", "BYTES", "BEGINS"], parts.map(row))
        )?);
    }
    for part in parts {
        let heading = Colour::Cyan.on(&format!(
            "{} ({}, {} bytes)",
            part.name, part.source, part.bytes
        ));
        writeln!(
            out,
            "{heading}\n    {}\n",
            text::printable(whole(part).trim()).replace('\n', "\n    ")
        )?;
    }
    Ok(())
}
