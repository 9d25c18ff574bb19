//! Carries history between pi sessions and traces.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::context::Context;
use super::session::Session;
use super::{message, stored};
use crate::common::json::string;
use crate::common::secrets::Secrets;
use crate::trace::content::parse_prompt;
use crate::trace::read::{self, Events};
use crate::trace::*;

const IMPORTER: &str = "import";

/// Writes the session's whole branch to a trace, with what was compacted before its summary.
pub fn import(session: &Session, trace: &Path) -> Result<()> {
    let context = Context::of(session);
    let mut log = Log::open_between_runs(trace, IMPORTER, Some(Ending::Crashed))?;
    let messages = |entries: &[&super::session::Entry]| {
        entries
            .iter()
            .filter_map(|entry| message::for_model(&context.message(entry)))
            .map(Kind::from)
            .collect::<Vec<_>>()
    };
    let events = messages(&context.compacted)
        .into_iter()
        .chain(context.compaction().map(Kind::from))
        .chain(messages(&context.live));
    events.into_iter().try_for_each(|kind| log.record(kind))
}

pub fn held_by(trace: &Path) -> Result<History> {
    if trace.exists() {
        Ok(read::state(trace, None)?.history)
    } else {
        Ok(History::default())
    }
}

fn count_shared(one: &History, other: &History) -> usize {
    let pairs = one.entries().iter().zip(other.entries());
    pairs
        .take_while(|(a, b)| a.measure() == b.measure())
        .count()
}

/// Gives the trace a session's history, by adding as little as it can. The session is the
/// authority, since real pi may have gone on with it.
pub fn synchronise(
    wanted: &History,
    held: &History,
    trace: &Path,
    secrets: &Secrets,
) -> Result<()> {
    let shared = count_shared(wanted, held);
    let mut events = Vec::new();
    if shared == held.entries().len() {
        events.extend(events_of(&wanted.entries()[shared..]));
    } else {
        let reason = "the pi session differs".into();
        events.push(Reset { reason }.into());
        events.extend(events_of(wanted.entries()));
    }
    append(events, trace, secrets)
}

pub fn append(events: Vec<Kind>, trace: &Path, secrets: &Secrets) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let mut log = Log::open_between_runs(trace, IMPORTER, Some(Ending::Crashed))?;
    log.mask(secrets.clone());
    events.into_iter().try_for_each(|kind| log.record(kind))
}

/// The events that add these to a history.
pub fn events_of(entries: &[Entry]) -> Vec<Kind> {
    let mut events: Vec<Kind> = Vec::new();
    for entry in entries {
        match entry.item.clone() {
            Item::Summary {
                preface,
                summary,
                prompts,
            } => events.push(Kind::from(Compaction {
                preface: Some(preface),
                summary,
                prompts,
                ..Compaction::default()
            })),
            Item::User(content) => events.push(Message::User { content }.into()),
            Item::Reply {
                content,
                origin,
                results,
            } => {
                events.push(Message::Assistant { content, origin }.into());
                let results = results.into_iter().flatten();
                events.extend(results.map(|result| Message::Tool(result).into()));
            }
        }
    }
    events
}

/// Follows the trace where it has taken back what a provider refused. The session goes on from a new
/// branch, which every release of pi understands, and the refused messages stay on the old one.
pub fn follow_withdrawals(session: &mut Session, held: &History, secrets: &Secrets) -> Result<()> {
    let context = Context::of(session);
    let own = context.history(secrets);
    let shared = count_shared(&own, held);
    let Some(first_other) = own.entries().get(shared) else {
        return Ok(());
    };
    // What a compaction keeps stands before it in the file, so a branch from there would lose it.
    let is_compacted = own.entries()[0].item.is_summary();
    let (shared, fork_point) = if is_compacted {
        (0, None)
    } else {
        (shared, context.live[first_other.seq as usize - 1].parent)
    };
    let old_branch = session.branch_to(session.leaf);
    let old_tail = &old_branch[session.branch_to(fork_point).len()..];
    // What is not a message, such as a change of model, holds on the new branch too.
    let is_setting = |entry: &&&super::session::Entry| {
        entry.kind.ends_with("_change") || entry.kind == "session_info"
    };
    let settings: Vec<Value> = old_tail
        .iter()
        .filter(is_setting)
        .map(|entry| entry.value())
        .collect();
    let provider = session
        .model()
        .map(|(provider, _)| provider)
        .unwrap_or_default();

    session.leaf = fork_point;
    session.append(stored::KIND, json!({"customType": stored::WITHDRAWAL}))?;
    for mut setting in settings {
        let kind = string(&setting["type"]).to_owned();
        if let Some(fields) = setting.as_object_mut() {
            fields.retain(|key, _| key != "id" && key != "parentId");
        }
        session.append(&kind, setting)?;
    }
    for entry in &held.entries()[shared..] {
        append_item(session, &entry.item, &provider)?;
    }
    Ok(())
}

fn append_item(session: &mut Session, item: &Item, provider: &str) -> Result<()> {
    if let Item::Summary {
        summary, prompts, ..
    } = item.clone()
    {
        return append_compaction(
            session,
            &Compaction {
                summary,
                prompts,
                ..Compaction::default()
            },
            None,
        )
        .map(drop);
    }
    let Item::Reply {
        content,
        origin,
        results,
    } = item.clone()
    else {
        return session.append_message(message::user(&item.content()));
    };
    let stop_reason = if results.is_empty() {
        StopReason::Stop
    } else {
        StopReason::ToolUse
    };
    let end = InferEnd {
        content,
        origin,
        stop_reason,
        ..InferEnd::default()
    };
    session.append_message(message::stored(
        message::assistant(&end, provider, &Value::Null),
        &end,
    ))?;
    for result in results.iter().flatten() {
        session.append_message(message::tool_result(result))?;
    }
    Ok(())
}

/// Appends the trace from `offset` on to the session. `prepare` sees each reply first, and names its provider.
pub fn export(
    trace: &Path,
    offset: u64,
    session: &mut Session,
    prepare: impl Fn(&mut InferEnd, &str) -> String,
) -> Result<()> {
    let mut provider = String::new();
    let mut prompt = None;
    let mut has_withdrawals = false;
    for event in Events::open(trace, offset)? {
        let event = event?;
        has_withdrawals |= event.kind.withdraws();
        let reply = |mut end: InferEnd| {
            let provider = prepare(&mut end, &provider);
            message::stored(message::assistant(&end, &provider, &Value::Null), &end)
        };
        let mut message = match event.kind {
            Kind::AgentStart(start) if !start.prompt.is_empty() => prompt
                .insert(message::user(&parse_prompt(&start.prompt)))
                .clone(),
            Kind::InferEnd(end) if !end.summary && !end.probe => reply(end),
            Kind::Message(Message::Assistant { content, origin }) => reply(InferEnd {
                content,
                origin,
                ..InferEnd::default()
            }),
            Kind::Message(Message::User { content }) => message::user(&content),
            Kind::ToolResult(result) | Kind::Message(Message::Tool(result)) => {
                message::tool_result(&result)
            }
            Kind::SessionStart(start) => {
                provider = start.configuration.provider;
                continue;
            }
            Kind::Configuration(configuration) => {
                provider = configuration.provider;
                continue;
            }
            Kind::Compaction(compaction) => {
                append_compaction(session, &compaction, prompt.as_ref())?;
                continue;
            }
            Kind::Reset(_) => {
                session.leaf = None;
                session.append(stored::KIND, json!({"customType": stored::RESET}))?;
                continue;
            }
            _ => continue,
        };
        message["timestamp"] = event.timestamp.as_millisecond().into();
        session.append_message(message)?;
    }
    if has_withdrawals {
        follow_withdrawals(
            session,
            &read::state(trace, None)?.history,
            &Secrets::default(),
        )?;
    }
    Ok(())
}

/// Returns the result as pi reports it. `prompt` is the running turn's.
pub fn append_compaction(
    session: &mut Session,
    compaction: &Compaction,
    prompt: Option<&Value>,
) -> Result<Value> {
    let context = Context::of(session);
    let history = context.history(&Secrets::default());
    let first_kept = history
        .entries()
        .iter()
        .rev()
        .take(compaction.kept)
        .next_back();
    let kept = first_kept.map_or(&[][..], |entry| {
        &context.live[(entry.seq as usize).saturating_sub(1)..]
    });

    // pi keeps one unbroken stretch. To keep a prompt apart from it, keep nothing and repeat both.
    let pinned = prompt.filter(|_| compaction.pinned.is_some());
    let repeated: Vec<Value> = pinned
        .into_iter()
        .flat_map(|prompt| {
            [prompt.clone()]
                .into_iter()
                .chain(kept.iter().map(|entry| context.message(entry)))
        })
        .collect();
    let id = session.unused_id();
    let first_kept_id = kept
        .first()
        .filter(|_| pinned.is_none())
        .map_or(&id, |entry| &entry.id);
    let details = json!({"readFiles": [], "modifiedFiles": []});
    let summary = with_prompts(&compaction.summary, &compaction.prompts);
    let result = json!({
        "summary": summary,
        "firstKeptEntryId": first_kept_id,
        "tokensBefore": compaction.tokens_before,
        "details": details,
    });

    let mut entry = result.clone();
    entry["id"] = id.into();
    session.append("compaction", entry)?;
    for mut message in repeated {
        message
            .get_mut(message::OUR_FIELD)
            .and_then(Value::as_object_mut)
            .map(|ours| ours.shift_remove("binding"));
        session.append_message(message)?;
    }
    Ok(result)
}
