//! Reads each API's events into a [`Draft`], through types that mirror the wire.
//!
//! Servers send `null` for any field, so each is optional. A field that the reply does not depend
//! on is also [`lenient`]: an odd value there must not cost the user an answer.

mod arguments;
mod chat;
mod draft;
mod ending;
mod messages;
mod openai_usage;
mod responses;
mod surrogates;
mod think_tags;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::failure;
use super::presets::Dialect;
use crate::common::json;
use crate::trace::{Api, Failure};
pub use draft::Draft;

/// Ends a stream of chat completions. Some servers also send it in Responses.
const DONE: &str = "[DONE]";

/// Applies the data of one streamed event.
pub fn read_event(
    api: Api,
    dialect: Dialect,
    data: &str,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let data = &*draft.split_pair.join(data);
    match api {
        Api::Messages => messages::read(data, draft),
        Api::Responses => responses::read(data, draft),
        Api::Chat | Api::Other => chat::read(dialect, data, draft),
    }
}

/// Applies a reply that came in one piece. `None` if the body is no reply.
pub fn read_whole(
    api: Api,
    dialect: Dialect,
    body: &str,
    draft: &mut Draft,
) -> Option<Result<(), Failure>> {
    let whole: Value = json::parse_str(body).ok()?;
    let has = |field: &str| whole[field].is_array() && whole["error"].is_null();
    let read = match api {
        Api::Messages if has("content") => messages::read_whole(whole, draft),
        Api::Responses if has("output") => responses::read_whole(whole, draft),
        Api::Chat | Api::Other if has("choices") => chat::read(dialect, body, draft),
        _ => return None,
    };
    draft.stop.get_or_insert_default();
    Some(read)
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T, Failure> {
    json::parse_str(data).map_err(unreadable)
}

fn unreadable(error: serde_json::Error) -> Failure {
    failure::transient(format!("the stream held an unreadable event ({error})"))
}

/// Reads a value of the wrong shape as if it were absent.
pub(super) fn lenient<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(serde_json::from_value(Value::deserialize(input)?).unwrap_or_default())
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
