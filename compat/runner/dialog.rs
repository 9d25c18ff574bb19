//! A dialog that one of pi's extensions has opened, as a question that a person can approve or deny.

use std::time::Duration;

use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::sys::stdio::note;

const METHODS: [&str; 4] = ["confirm", "select", "input", "editor"];
const AGREEING_WORDS: [&str; 9] = [
    "yes", "y", "allow", "approve", "accept", "ok", "proceed", "continue", "run",
];
const REFUSING_WORDS: [&str; 6] = ["no", "n", "block", "deny", "reject", "refuse"];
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

pub struct Dialog(Value);

impl Dialog {
    pub fn of(event: &Value) -> Option<Self> {
        let is_dialog =
            event["type"] == "extension_ui_request" && METHODS.contains(&string(&event["method"]));
        is_dialog.then(|| Self(event.clone()))
    }

    pub fn id(&self) -> &Value {
        &self.0["id"]
    }

    pub fn time_limit(&self) -> Option<Duration> {
        let milliseconds = self.0["timeout"].as_f64().filter(|time| *time > 0.0)?;
        Some(Duration::from_millis(milliseconds as u64))
    }

    /// `None` if yes or no cannot answer it.
    pub fn question(&self) -> Option<String> {
        let detail = match string(&self.0["method"]) {
            "confirm" => string(&self.0["message"]).to_owned(),
            "select" => format!("An approval chooses: {}", self.agreeing_option()?),
            _ => return None,
        };
        Some(
            format!("{}\n{detail}", string(&self.0["title"]))
                .trim()
                .into(),
        )
    }

    pub fn response(&self, is_approved: bool) -> Value {
        let mut response = json!({"type": "extension_ui_response", "id": self.id()});
        match self.agreeing_option() {
            _ if !is_approved => {
                let title = crate::common::text::preview(string(&self.0["title"]), 200);
                note(format_args!(
                    "an extension's dialog is answered with no: {title}"
                ));
                // A gate may take a cancelled choice for no objection.
                match self.option_for_once(&REFUSING_WORDS) {
                    Some(option) => response["value"] = option.into(),
                    None => response["cancelled"] = true.into(),
                }
            }
            Some(option) => response["value"] = option.into(),
            None => response["confirmed"] = true.into(),
        }
        response
    }

    /// The first that agrees for this once, or failing that the first of all.
    fn agreeing_option(&self) -> Option<&str> {
        self.option_for_once(&AGREEING_WORDS)
            .or(self.0["options"][0].as_str())
    }

    fn option_for_once(&self, first_words: &[&str]) -> Option<&str> {
        let is_for_once = |option: &&str| {
            let lowered = option.to_lowercase();
            let mut words = lowered
                .split(|c: char| !c.is_alphabetic())
                .filter(|word| !word.is_empty());
            words
                .next()
                .is_some_and(|first| first_words.contains(&first))
                && !words.any(|word| LASTING_WORDS.contains(&word))
        };
        items(&self.0["options"]).map(string).find(is_for_once)
    }
}
