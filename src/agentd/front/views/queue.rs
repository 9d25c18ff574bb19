//! `agentd queue`: one row for each prompt.

use crate::agentd::store::inbox::ledger::Listed;
use crate::common::text;

pub fn table<'a>(prompts: impl Iterator<Item = &'a Listed>) -> String {
    let row = |listed: &Listed| {
        [
            listed.label.n.to_string(),
            listed.state.clone(),
            text::preview(listed.label.key.as_deref().unwrap_or("-"), 30),
            super::status::age(listed.sent_at),
            text::preview(&listed.text, 60),
        ]
    };
    text::table(&["N", "STATE", "KEY", "SENT", "PROMPT"], prompts.map(row))
}
