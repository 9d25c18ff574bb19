//! One rule for each row of the table in `MIGRATION.md`, which gives the reasons.
//!
//! A side has `events`, `requests` and `files`, and says which `api`, `window` and `max_output` it had.

mod history;
mod own_words;
mod tool_texts;
mod turns;
mod wire;

use super::edits::Rule;

/// In the order in which they are applied. The later ones expect one spelling.
pub const RULES: [Rule; 34] = [
    ("later-tools", wire::later_tools),
    ("repeated-effort", wire::repeated_effort),
    ("spelling", wire::spelling),
    ("client-name", wire::client_name),
    ("session-id", wire::session_id),
    ("system-role", wire::system_role),
    ("cache-markers", wire::cache_markers),
    ("cache-lifetime", wire::cache_lifetime),
    ("closed-schemas", wire::closed_schemas),
    ("idle-beta", wire::idle_beta),
    ("empty-replies", history::empty_replies),
    ("item-ids", history::item_ids),
    ("own-words", own_words::remove),
    ("prompt-order", own_words::ignore_order),
    ("output-room", wire::output_room),
    ("set-up", turns::set_up),
    ("compaction", turns::compaction),
    ("history-search", turns::history_search),
    ("call-order", turns::call_order),
    ("trials", turns::trials),
    ("refused-prompt", turns::refused_prompt),
    ("raw-reasons", turns::raw_reasons),
    ("rounding", turns::rounding),
    ("broken-stream", tool_texts::broken_stream),
    ("validation", tool_texts::validation),
    ("search-errors", tool_texts::search_errors),
    ("write-size", tool_texts::write_size),
    ("older-tools", tool_texts::older_tools),
    ("edit-details", tool_texts::edit_details),
    ("patch-bytes", tool_texts::patch_bytes),
    ("empty-result", history::empty_result),
    ("summary-frame", history::summary_frame),
    ("signed-thinking", history::signed_thinking),
    ("call-ids", history::call_ids),
];
