//! A change of effort voids the cache, unless it is stated among the messages, where it happened.
//!
//! The request's own field then keeps the effort with which the conversation began.

use serde_json::{Value, json};

use super::{Author, Request};
use crate::provider::model::Model;
use crate::provider::thinking::Level;
use crate::trace::{Api, Extra, Item};

impl<'a> Request<'a> {
    /// That of the next reply, if changes are stated among the messages.
    pub fn effort_in_messages(&self, model: &Model) -> Option<String> {
        let is_taken = model.takes_effort_in_messages && self.has(Extra::EffortInMessages);
        let level = self
            .level(model)
            .filter(|level| is_taken && level.is_on())?;
        level.effort().map(String::from)
    }

    /// The one for the request's own field.
    pub(super) fn opening_effort(&self, model: &Model, level: &Level) -> Option<String> {
        let first = self
            .effort_in_messages(model)
            .and_then(|_| self.earlier_efforts().next());
        first.or(level.effort()).map(String::from)
    }

    pub(super) fn changes_effort(&self, model: &Model) -> bool {
        self.effort_in_messages(model)
            .is_some_and(|next| self.earlier_efforts().any(|earlier| earlier != next))
    }

    fn earlier_efforts(self) -> impl Iterator<Item = &'a str> {
        let entries = self.history.entries().iter();
        entries.filter_map(move |entry| self.effort_of(&entry.item))
    }

    pub(super) fn effort_of(&self, item: &'a Item) -> Option<&'a str> {
        match item {
            Item::Reply { origin, .. } if Author::of(origin, self.origin).is_this_model() => {
                origin.effort.as_deref()
            }
            _ => None,
        }
    }
}

/// What goes before a reply with `effort`, when the last one that is known had `before`.
pub fn change(api: Api, before: Option<&str>, effort: &str) -> Option<Value> {
    before.filter(|before| *before != effort)?;
    Some(match api {
        Api::Messages => {
            json!({"role": "system", "content": [], "output_config": {"effort": effort}})
        }
        _ => json!({"type": "configuration_update", "reasoning": {"effort": effort}}),
    })
}
