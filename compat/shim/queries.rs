//! The answers to questions about the session.

use std::collections::HashMap;

use anyhow::{Context as _, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::{Data, data};
use super::{Activity, Shim};
use crate::common::json::string;
use crate::compat::pi::context::Context;
use crate::compat::pi::model::Model;
use crate::compat::pi::session::Session;
use crate::compat::pi::{message, without_nulls};
use crate::trace::content::{calls_of, text_of};
use crate::trace::{Block, Message, Usage};

impl Shim {
    pub(super) fn state(&self) -> Value {
        let name = self
            .session
            .entries
            .iter()
            .rfind(|entry| entry.kind == "session_info")
            .map(|entry| entry.value()["name"].take());
        without_nulls(json!({
            "model": self.model,
            "thinkingLevel": self.thinking,
            "isStreaming": matches!(self.activity, Activity::Running(_)),
            "isCompacting": matches!(self.activity, Activity::Compacting(..)),
            "steeringMode": self.setup.queue_mode("/steeringMode"),
            "followUpMode": self.setup.queue_mode("/followUpMode"),
            "sessionFile": self.session.path.as_ref().map(|path| path.to_string_lossy()),
            "sessionId": self.session.id(),
            "sessionName": name,
            "autoCompactionEnabled": *self.setup.setting("/compaction/enabled") != false,
            "messageCount": Context::of(&self.session).count(),
            "pendingMessageCount": self.queues.count(),
        }))
    }
}

pub fn messages(session: &Session) -> Result<Data> {
    let messages: Vec<String> = Context::of(session)
        .messages()
        .map(|message| message.to_string())
        .collect();
    Ok(Some(RawValue::from_string(format!(
        "{{\"messages\":[{}]}}",
        messages.join(",")
    ))?))
}

fn text_in(message: &Value) -> String {
    text_of(&message::blocks(&message["content"]))
}

pub fn last_text(session: &Session) -> Result<Data> {
    let counts = |message: &Value| {
        message["role"] == "assistant"
            && (message["stopReason"] != "aborted" || message["content"] != json!([]))
    };
    let text = Context::of(session)
        .messages()
        .rfind(counts)
        .map(|message| text_in(&message).trim().to_owned());
    data(without_nulls(
        json!({"text": text.filter(|text| !text.is_empty())}),
    ))
}

pub fn fork_points(session: &Session) -> Result<Data> {
    let prompts = session.entries.iter().filter(|entry| entry.role == "user");
    let points = prompts
        .map(|entry| json!({"entryId": entry.id, "text": text_in(&entry.value()["message"])}));
    data(json!({"messages": points.filter(|point| point["text"] != "").collect::<Value>()}))
}

pub fn statistics(session: &Session, model: &Model) -> Value {
    let context = Context::of(session);
    let mut usage = Usage::default();
    let mut dollars = 0.0;
    let mut calls = 0;
    // As in pi, the context is the last reply's count and an estimate of what follows; and it is
    // unknown between a compaction and the next reply.
    let mut tokens = 0;
    let mut is_known = context.summary.is_none();
    for entry in &context.live {
        let message = context.message(entry);
        if entry.role == "assistant" {
            let reply = message::read_reply(&message);
            usage += reply.usage;
            dollars += message["usage"]["cost"]["total"].as_f64().unwrap_or(0.0);
            calls += calls_of(&reply.content).count();
            if reply.stop_reason.is_kept() {
                tokens = reply.tokens;
                is_known |= session.find(&entry.id)
                    > context
                        .summary
                        .and_then(|summary| session.find(&summary.id));
                continue;
            }
        }
        let characters = match message::for_model(&message) {
            _ if entry.role == "bashExecution" => {
                string(&message["command"]).len() + string(&message["output"]).len()
            }
            Some(Message::Tool(result)) => result.output.len(),
            _ => message::blocks(&message["content"])
                .iter()
                .filter_map(Block::as_text)
                .map(str::len)
                .sum(),
        };
        tokens += characters.div_ceil(4) as u64;
    }
    let count = |role: &str| {
        context
            .live
            .iter()
            .filter(|entry| entry.role == role)
            .count()
    };
    let percent =
        is_known.then(|| message::number(tokens as f64 / model.context_window as f64 * 100.0));
    without_nulls(json!({
        "sessionFile": session.path.as_ref().map(|path| path.to_string_lossy()),
        "sessionId": session.id(),
        "userMessages": count("user"),
        "assistantMessages": count("assistant"),
        "toolCalls": calls,
        "toolResults": count("toolResult"),
        "totalMessages": context.count(),
        "tokens": {
            "input": usage.input,
            "output": usage.output,
            "cacheRead": usage.cache_read,
            "cacheWrite": usage.cache_write,
            "total": usage.total(),
        },
        "cost": message::number(dollars),
        "contextUsage": {"tokens": is_known.then_some(tokens), "contextWindow": model.context_window, "percent": percent},
    }))
}

fn with_leaf(session: &Session, field: &str, list: &str) -> Result<Data> {
    Ok(Some(RawValue::from_string(format!(
        "{{\"{field}\":[{list}],\"leafId\":{}}}",
        json!(session.leaf_id())
    ))?))
}

pub fn entries(session: &Session, since: Option<&str>) -> Result<Data> {
    let start = since
        .map(|id| {
            session
                .find(id)
                .with_context(|| format!("Entry not found: {id}"))
        })
        .transpose()?
        .map_or(0, |at| at + 1);
    with_leaf(
        session,
        "entries",
        &session.entries[start..]
            .iter()
            .map(|entry| &*entry.text)
            .collect::<Vec<_>>()
            .join(","),
    )
}

/// Written without recursion, as the tree is as deep as the session is long.
pub fn tree(session: &Session) -> Result<Data> {
    let mut children = vec![Vec::new(); session.entries.len() + 1];
    for (at, entry) in session.entries.iter().enumerate() {
        children[entry.parent.map_or(0, |parent| parent + 1)].push(at);
    }
    let labels = labels(session);
    let mut text = String::new();
    let mut open = vec![children[0].iter()];
    while let Some(siblings) = open.last_mut() {
        if let Some(&at) = siblings.next() {
            text.extend([
                if text.ends_with('}') { "," } else { "" },
                "{\"entry\":",
                &session.entries[at].text,
                labels
                    .get(&session.entries[at].id)
                    .map_or("", String::as_str),
                ",\"children\":[",
            ]);
            open.push(children[at + 1].iter());
        } else if open.pop().is_some() && !open.is_empty() {
            text.push_str("]}");
        }
    }
    with_leaf(session, "tree", &text)
}

/// For each entry that has a label, the fields that say so.
fn labels(session: &Session) -> HashMap<String, String> {
    let mut labels = HashMap::new();
    for entry in session.entries.iter().filter(|entry| entry.kind == "label") {
        let set: Value = entry.text.parse().unwrap_or_default();
        let target = set["targetId"].as_str().unwrap_or_default().to_owned();
        let fields = format!(
            r#","label":{},"labelTimestamp":{}"#,
            set["label"], set["timestamp"]
        );
        match set["label"].as_str() {
            None | Some("") => labels.remove(&target),
            Some(_) => labels.insert(target, fields),
        };
    }
    labels
}
