//! What a request tells the model, with each API's spelling taken away.
//!
//! This is written from the providers' side, and shares nothing with the code that encodes requests.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::json::{is_default, items, string};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heard {
    pub model: String,
    pub system: String,
    pub tools: Vec<String>,
    pub messages: Vec<Said>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Said {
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

fn said(role: &str, content: &Value) -> Said {
    let mut said = Said { role: role.into(), text: string(content).to_owned(), ..Said::default() };
    for part in items(content) {
        said.text += string(&part["text"]);
        said.thinking += string(&part["thinking"]);
        match string(&part["type"]) {
            "image" | "image_url" | "input_image" => said.images += 1,
            "tool_use" => said.calls.push((
                string(&part["id"]).to_owned(),
                string(&part["name"]).to_owned(),
                part["input"].clone(),
            )),
            _ => {}
        }
    }
    said
}

fn call(id: &Value, function: &Value) -> (String, String, Value) {
    (
        string(id).to_owned(),
        string(&function["name"]).to_owned(),
        string(&function["arguments"]).parse().unwrap_or_default(),
    )
}

fn answer(id: &Value, content: &Value) -> Said {
    Said { answers: Some(string(id).to_owned()), ..said("tool", content) }
}

impl Heard {
    pub fn read(body: &Value) -> Self {
        let name =
            |tool: &Value| string(tool["function"].get("name").unwrap_or(&tool["name"])).to_owned();
        let system = said("", &body["system"]).text + string(&body["instructions"]);
        let mut heard = Self {
            model: string(&body["model"]).to_owned(),
            system,
            tools: items(&body["tools"]).map(name).collect(),
            messages: Vec::new(),
        };
        items(&body["messages"]).for_each(|message| heard.add_message(message));
        items(&body["input"]).for_each(|item| heard.add_item(item));
        heard
    }

    fn add_message(&mut self, message: &Value) {
        let (role, content) = (string(&message["role"]), &message["content"]);
        let mut said = said(role, content);
        let results: Vec<_> = items(content).filter(|part| part["type"] == "tool_result").collect();
        self.messages
            .extend(results.iter().map(|part| answer(&part["tool_use_id"], &part["content"])));
        said.thinking +=
            &[string(&message["reasoning_content"]), string(&message["reasoning"])].concat();
        said.calls
            .extend(items(&message["tool_calls"]).map(|made| call(&made["id"], &made["function"])));
        match role {
            "system" | "developer" => self.system += &said.text,
            "tool" => self.messages.push(answer(&message["tool_call_id"], content)),
            _ if !results.is_empty() && results.len() == items(content).count() => {}
            _ => self.messages.push(said),
        }
    }

    /// In Responses, the parts of one reply are separate items.
    fn add_item(&mut self, item: &Value) {
        if item["type"] == "function_call_output" {
            return self.messages.push(answer(&item["call_id"], &item["output"]));
        } else if item["role"].as_str().is_some_and(|role| role != "assistant") {
            return self.add_message(item);
        }
        let mut reply = self
            .messages
            .pop_if(|last| last.role == "assistant")
            .unwrap_or_else(|| said("assistant", &Value::Null));
        match string(&item["type"]) {
            "function_call" => reply.calls.push(call(&item["call_id"], item)),
            "reasoning" => reply.thinking += &said("", &item["summary"]).text,
            _ => reply.text += &said("", &item["content"]).text,
        }
        self.messages.push(reply);
    }

    pub fn tokens(&self) -> u64 {
        let size = |said: &Said| {
            said.text.len()
                + said.thinking.len()
                + said.calls.iter().map(|call| call.2.to_string().len()).sum::<usize>()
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
        for (index, said) in self.messages.iter().enumerate() {
            match &said.answers {
                Some(id) if let Some(at) = open.iter().position(|open| *open == id) => {
                    _ = open.remove(at)
                }
                Some(id) => {
                    return Some(format!("message {index} answers {id:?}, which is no open call"));
                }
                None if !open.is_empty() => break,
                None if said.text.trim_start().is_empty()
                    && said.calls.is_empty()
                    && said.images == 0 =>
                {
                    return Some(format!("message {index} is empty"));
                }
                None => open.extend(said.calls.iter().map(|(id, ..)| id)),
            }
        }
        open.first().map(|id| format!("the call {id:?} has no result"))
    }
}
