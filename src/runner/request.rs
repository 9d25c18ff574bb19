//! What a model call sends, for each purpose. `agentd debug` shows it by the same function.

use std::borrow::Cow;

use super::compaction::summary;
use super::system_prompt::BUILT_IN;
use crate::trace::{Block, Configuration, History, Item, Purpose, Section, State};

const PROBE: &str = "Reply with the word OK.";

pub struct Content<'a> {
    /// Of this, the system prompt and the tools are sent.
    pub configuration: Cow<'a, Configuration>,
    pub history: Cow<'a, History>,
}

pub fn content<'a>(state: &'a State, purpose: &Purpose) -> Content<'a> {
    if let Some(plan) = &purpose.summarize {
        let instructions = Section {
            name: "summary".into(),
            source: BUILT_IN.into(),
            text: summary::INSTRUCTIONS.into(),
        };
        return aside(state, vec![instructions], summary::request(&state.history, plan));
    }
    if purpose.probe {
        let mut history = History::default();
        history.push(0, Item::User(vec![Block::text(PROBE)]));
        return aside(state, Vec::new(), history);
    }
    let history = match &purpose.without[..] {
        [] => Cow::Borrowed(&state.history),
        withdrawals => Cow::Owned(state.history.without(withdrawals)),
    };
    Content { configuration: Cow::Borrowed(state.configuration()), history }
}

/// A request that is no part of the conversation, and offers no tools.
fn aside(state: &State, system_prompt: Vec<Section>, history: History) -> Content<'_> {
    let model = state.configuration().model.clone();
    let configuration = Configuration { model, system_prompt, ..Configuration::default() };
    Content { configuration: Cow::Owned(configuration), history: Cow::Owned(history) }
}
