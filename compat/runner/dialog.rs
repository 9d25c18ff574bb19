//! A dialog that one of pi's extensions has opened, as a question that a person can approve or deny.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::common::text;
use crate::sys::stdio::note;
use crate::trace::ToolCall;

const METHODS: [&str; 4] = ["confirm", "select", "input", "editor"];
const AGREEING_WORDS: [&str; 9] = [
    "yes", "y", "allow", "approve", "accept", "ok", "proceed", "continue", "run",
];
const REFUSING_WORDS: [&str; 6] = ["no", "n", "block", "deny", "reject", "refuse"];
/// What begins so may or may not refuse, as `Skip` does and `Skip the checks` does not.
const DOUBTFUL_WORDS: [&str; 7] = ["cancel", "skip", "abort", "stop", "don", "do", "never"];
/// An approval is for one call.
const LASTING_WORDS: [&str; 7] = [
    "again",
    "remember",
    "always",
    "session",
    "all",
    "forever",
    "permanently",
];

/// What `dialogs.ts` makes an error of.
const ENOUGH: &str = "omni-agent: enough";

/// What `dialogs.ts` says just before a dialog opens.
#[derive(Default, Deserialize)]
pub struct Mark {
    number: u64,
    origin: Origin,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// It decides about a call that has yet to run.
    Gate,
    /// Any other work for a prompt, such as a command, a tool or an event's handler.
    Prompt,
    /// A timer, or the like. No turn waits for it.
    #[default]
    Background,
}

pub fn response_to(id: &Value, field: &str, answer: impl Into<Value>) -> Value {
    json!({"type": "extension_ui_response", "id": id, field: answer.into()})
}

#[derive(Clone)]
pub struct Dialog {
    request: Value,
    pub number: u64,
    pub origin: Origin,
}

impl Dialog {
    pub fn is_request(event: &Value) -> bool {
        event["type"] == "extension_ui_request" && METHODS.contains(&string(&event["method"]))
    }

    pub fn new(request: Value, Mark { number, origin }: Mark) -> Self {
        Self {
            request,
            number,
            origin,
        }
    }

    pub fn is_of_prompt(&self) -> bool {
        self.origin != Origin::Background
    }

    pub fn id(&self) -> &Value {
        &self.request["id"]
    }

    /// What a person is shown of a dialog that is about no call.
    pub fn as_call(&self, question: &str) -> ToolCall {
        ToolCall {
            call_id: string(self.id()).into(),
            tool_name: "dialog".into(),
            tool_args: json!({"question": question}),
            ..ToolCall::default()
        }
    }

    /// `None` if yes or no cannot answer it.
    pub fn question(&self) -> Option<String> {
        let detail = match string(&self.request["method"]) {
            "confirm" => string(&self.request["message"]).to_owned(),
            "select" => format!(
                "An approval chooses: {}\nThe choices are: {}",
                self.agreeing_option()?,
                self.request["options"]
            ),
            _ => return None,
        };
        Some(
            format!("{}\n{detail}", string(&self.request["title"]))
                .trim()
                .into(),
        )
    }

    pub fn response(&self, is_approved: bool) -> Value {
        let title = text::preview(string(&self.request["title"]), 200);
        let word = if is_approved { "yes" } else { "no" };
        note(format_args!(
            "an extension's dialog is answered with {word}: {title}"
        ));
        let choice = if is_approved {
            self.agreeing_option()
        } else {
            // A gate may take a cancelled choice for no objection.
            self.option_for_once(&REFUSING_WORDS)
        };
        match choice {
            Some(option) => response_to(self.id(), "value", option),
            None if is_approved => response_to(self.id(), "confirmed", true),
            None => response_to(self.id(), "cancelled", true),
        }
    }

    /// The response that makes the extension's call of the dialog throw.
    pub fn failure(&self) -> Value {
        let mut response = response_to(self.id(), "value", ENOUGH);
        response["confirmed"] = ENOUGH.into();
        response
    }

    /// The first that agrees for this once, or else that neither lasts nor refuses, or else of all.
    fn agreeing_option(&self) -> Option<&str> {
        let mut neutral = self.options_for_once().filter(|option| {
            !begins_with(option, &REFUSING_WORDS) && !begins_with(option, &DOUBTFUL_WORDS)
        });
        self.option_for_once(&AGREEING_WORDS)
            .or(neutral.next())
            .or(self.request["options"][0].as_str())
    }

    fn option_for_once(&self, first_words: &[&str]) -> Option<&str> {
        self.options_for_once()
            .find(|option| begins_with(option, first_words))
    }

    fn options_for_once(&self) -> impl Iterator<Item = &str> {
        let is_lasting = |word: String| LASTING_WORDS.contains(&&*word);
        items(&self.request["options"])
            .map(string)
            .filter(move |option| !words(option).any(is_lasting))
    }
}

fn words(option: &str) -> impl Iterator<Item = String> {
    option
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

fn begins_with(option: &str, first_words: &[&str]) -> bool {
    words(option)
        .next()
        .is_some_and(|first| first_words.contains(&&*first))
}
