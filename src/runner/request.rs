//! What a model call sends, for each purpose. `agentd debug` shows it by the same function.

use std::borrow::Cow;

use super::compaction::{summary, window};
use super::system_prompt::BUILT_IN;
use crate::trace::{Block, Configuration, History, Item, Purpose, Section, State};

const PROBE: &str = "Reply with the word OK.";
/// Nobody reads the reply to a probe.
const PROBE_OUTPUT: u64 = 256;

pub struct Content<'a> {
    /// Of this, the system prompt and the tools are sent.
    pub configuration: Cow<'a, Configuration>,
    pub history: Cow<'a, History>,
    pub max_output: Option<u64>,
}

pub fn content<'a>(state: &'a State, purpose: &Purpose) -> Content<'a> {
    let mut content = Content {
        configuration: Cow::Borrowed(state.configuration()),
        history: Cow::Borrowed(&state.history),
        max_output: window::room_for_reply(state),
    };
    if !purpose.without.is_empty() || !purpose.provisional.is_empty() {
        let withdrawals = purpose.provisional.iter().chain(&purpose.without);
        content.history = Cow::Owned(state.history.without(withdrawals));
    }
    if purpose.probe {
        content.max_output = content.max_output.map(|tokens| tokens.min(PROBE_OUTPUT));
    }
    match &purpose.summarize {
        Some(plan) if plan.in_conversation => content.say(summary::request_in_conversation(plan)),
        Some(plan) => {
            let instructions = Section {
                name: "summary".into(),
                source: BUILT_IN.into(),
                text: summary::INSTRUCTIONS.into(),
            };
            content.set_apart(vec![instructions]);
            content.say(summary::request_from_transcript(&state.history, plan));
            content.max_output = Some(window::room_for_summary(state));
        }
        None if purpose.probe && purpose.provisional.is_empty() => {
            content.set_apart(Vec::new());
            content.say(PROBE.into());
        }
        None => {}
    }
    content
}

impl Content<'_> {
    /// Makes it a request that is no part of the conversation, and offers no tools.
    fn set_apart(&mut self, system_prompt: Vec<Section>) {
        let model = self.configuration.model.clone();
        self.configuration = Cow::Owned(Configuration {
            model,
            system_prompt,
            ..Configuration::default()
        });
        self.history = Cow::Owned(History::default());
    }

    fn say(&mut self, text: String) {
        self.history
            .to_mut()
            .push(0, Item::User(vec![Block::text(text)]));
    }
}
