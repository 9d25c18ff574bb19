//! The turn for a prompt that pi takes with no model call, as it takes an extension's command.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::common::json::string;
use crate::compat::host;
use crate::compat::pi::keys;
use crate::sys::stdio::note;
use crate::trace::{AgentStart, Ending, Event, Kind, Log, State, Withdrawal};

/// What pi and its extensions have said of the prompt in hand.
#[derive(Default)]
pub struct Remarks {
    said: Vec<String>,
    error: Option<String>,
}

impl Remarks {
    pub fn hear(&mut self, event: &Value) {
        match string(&event["type"]) {
            "extension_ui_request" if event["method"] == "notify" => {
                self.said.push(string(&event["message"]).into());
            }
            "response" if event["command"] == "prompt" && event["success"] == false => {
                self.fail(string(&event["error"]));
            }
            "extension_error" => {
                let [source, error] = ["extensionPath", "error"].map(|name| string(&event[name]));
                note(format_args!("{source}: {error}"));
                if event["event"] == "command" {
                    self.fail(&format!("{source}: {error}"));
                }
            }
            _ => {}
        }
    }

    pub fn fail(&mut self, cause: &str) {
        self.error = Some(cause.into());
    }

    pub fn ending(&self) -> Ending {
        match &self.error {
            Some(cause) => Ending::rejected(cause),
            None => Ending::Completed(self.said.join("\n")),
        }
    }
}

/// For when no runner has the trace open. `show` gets each event, with its line.
pub fn record(
    trace: &Path,
    prompt: String,
    ending: Ending,
    mut show: impl FnMut(&Event, &[u8]),
) -> Result<()> {
    let mut log = Log::open_between_runs(trace, host::NAME, Some(Ending::Crashed))?;
    log.mask(keys::secrets(keys::of_own_setup()));
    log.record_with(AgentStart::new(prompt).into(), &mut show)?;
    for kind in closing(log.state(), ending) {
        log.record_with(kind, &mut show)?;
    }
    Ok(())
}

/// The model never saw that prompt, so it leaves the history.
pub fn closing(state: &State, ending: Ending) -> Vec<Kind> {
    let mut events = state.closing(ending);
    if let Some(Kind::Result(result)) = events.last_mut() {
        result.withdrawn = without_prompt(state);
    }
    events
}

pub fn without_prompt(state: &State) -> Vec<Withdrawal> {
    let seq = state.open_turn.map(|turn| turn.prompt_seq);
    Vec::from_iter(seq.map(|seq| Withdrawal::Entry { seq }))
}
