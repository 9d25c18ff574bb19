//! What a request tells the model, with each API's spelling taken away.
//!
//! This is written from the providers' side, and shares nothing with the code that encodes requests.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::json::{is_default, items, string};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Received {
    pub model: String,
    pub system: String,
    pub tools: Vec<String>,
    pub messages: Vec<ReceivedMessage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReceivedMessage {
    /// `user`, `assistant` or `tool`.
    pub role: String,
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub thinking: String,
    #[serde(skip_serializing_if = "is_default")]
    pub images: usize,
    /// Each is an id, a name and arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<(String, String, Value)>,
    #[serde(skip_serializing_if = "is_default")]
    pub answers: Option<String>,
}

fn message_of(role: &str, content: &Value) -> ReceivedMessage {
    let mut read = ReceivedMessage {
        role: role.into(),
        text: string(content).to_owned(),
        ..ReceivedMessage::default()
    };
    for part in items(content) {
        read.text += string(&part["text"]);
        read.thinking += string(&part["thinking"]);
        match string(&part["type"]) {
            "image" | "image_url" | "input_image" => read.images += 1,
            "tool_use" => read.calls.push((
                string(&part["id"]).to_owned(),
                string(&part["name"]).to_owned(),
                part["input"].clone(),
            )),
            _ => {}
        }
    }
    read
}

fn call(id: &Value, function: &Value) -> (String, String, Value) {
    (
        string(id).to_owned(),
        string(&function["name"]).to_owned(),
        string(&function["arguments"]).parse().unwrap_or_default(),
    )
}

fn answer(id: &Value, content: &Value) -> ReceivedMessage {
    ReceivedMessage {
        answers: Some(string(id).to_owned()),
        ..message_of("tool", content)
    }
}

impl Received {
    pub fn read(body: &Value) -> Self {
        let name =
            |tool: &Value| string(tool["function"].get("name").unwrap_or(&tool["name"])).to_owned();
        let system = message_of("", &body["system"]).text + string(&body["instructions"]);
        let mut received = Self {
            model: string(&body["model"]).to_owned(),
            system,
            tools: items(&body["tools"]).map(name).collect(),
            messages: Vec::new(),
        };
        for message in items(&body["messages"]) {
            received.add_message(message);
        }
        for item in items(&body["input"]) {
            match string(&item["type"]) {
                "additional_tools" => received.tools.extend(items(&item["tools"]).map(name)),
                "configuration_update" => {}
                _ => received.add_item(item),
            }
        }
        received
    }

    fn add_message(&mut self, message: &Value) {
        let role = string(&message["role"]);
        let content = &message["content"];
        let mut read = message_of(role, content);
        let results: Vec<_> = items(content)
            .filter(|part| part["type"] == "tool_result")
            .collect();
        self.messages.extend(
            results
                .iter()
                .map(|part| answer(&part["tool_use_id"], &part["content"])),
        );
        read.thinking += &[
            string(&message["reasoning_content"]),
            string(&message["reasoning"]),
        ]
        .concat();
        read.calls
            .extend(items(&message["tool_calls"]).map(|made| call(&made["id"], &made["function"])));
        match role {
            "system" | "developer" => self.system += &read.text,
            "tool" => self
                .messages
                .push(answer(&message["tool_call_id"], content)),
            _ if !results.is_empty() && results.len() == items(content).count() => {}
            _ => self.messages.push(read),
        }
    }

    /// In Responses, the parts of one reply are separate items.
    fn add_item(&mut self, item: &Value) {
        if item["type"] == "function_call_output" {
            return self
                .messages
                .push(answer(&item["call_id"], &item["output"]));
        } else if item["role"]
            .as_str()
            .is_some_and(|role| role != "assistant")
        {
            return self.add_message(item);
        }
        let mut reply = self
            .messages
            .pop_if(|last| last.role == "assistant")
            .unwrap_or_else(|| message_of("assistant", &Value::Null));
        match string(&item["type"]) {
            "function_call" => reply.calls.push(call(&item["call_id"], item)),
            "reasoning" => reply.thinking += &message_of("", &item["summary"]).text,
            _ => reply.text += &message_of("", &item["content"]).text,
        }
        self.messages.push(reply);
    }

    /// Whether it only tests that the server is up.
    pub fn is_probe(&self) -> bool {
        matches!(&self.messages[..], [only] if only.text == "Reply with the word OK.")
    }

    pub fn asks_for_summary(&self) -> bool {
        let says_so = |last: &ReceivedMessage| last.text.contains("reply with the summary only");
        self.tools.is_empty() || self.messages.last().is_some_and(says_so)
    }

    pub fn tokens(&self) -> u64 {
        let size = |read: &ReceivedMessage| {
            read.text.len()
                + read.thinking.len()
                + read
                    .calls
                    .iter()
                    .map(|call| call.2.to_string().len())
                    .sum::<usize>()
                + 16
        };
        ((self.system.len()
            + 400 * self.tools.len()
            + self.messages.iter().map(size).sum::<usize>())
            / 4) as u64
    }

    /// Why a provider would refuse this history.
    pub fn flaw(&self) -> Option<String> {
        let mut open: Vec<&String> = Vec::new();
        for (index, read) in self.messages.iter().enumerate() {
            match &read.answers {
                Some(id) if let Some(at) = open.iter().position(|open| *open == id) => {
                    _ = open.remove(at)
                }
                Some(id) => {
                    return Some(format!(
                        "message {index} answers {id:?}, which is no open call"
                    ));
                }
                None if !open.is_empty() => break,
                None if read.text.trim_start().is_empty()
                    && read.calls.is_empty()
                    && read.images == 0 =>
                {
                    return Some(format!("message {index} is empty"));
                }
                None => open.extend(read.calls.iter().map(|(id, ..)| id)),
            }
        }
        open.first()
            .map(|id| format!("the call {id:?} has no result"))
    }
}
