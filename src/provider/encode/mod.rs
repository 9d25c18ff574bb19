//! Builds request bodies. Each entry of the history is encoded once, into a buffer that every
//! later request shares, so a request begins with the very bytes of the one before.
//!
//! What makes a history acceptable to any provider is decided here; the API files only spell it.

mod chat;
mod messages;
mod responses;

use std::borrow::Cow;
use std::collections::HashSet;

use bytes::{BufMut, Bytes, BytesMut};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::model::Model;
use super::presets::Dialect;
use crate::common::{json, text};
use crate::trace::content::Image;
use crate::trace::history::NO_RESULT;
use crate::trace::{Api, Block, Call, History, ImageNotes, Item, Origin, ToolSpec};

const MAX_TOOL_NAME: usize = 64;
const MAX_CALL_ID: usize = 40;
/// Mistral takes only ids of exactly this many letters and digits, and others take those too.
const SAFE_ID_LENGTH: usize = 9;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub history: &'a History,
    /// That which the reply will have.
    pub origin: &'a Origin,
    pub max_output: Option<u64>,
}

/// One API's spelling of a request.
trait Spelling {
    fn path(&self) -> &'static str;
    /// The fields that stay the same from one request to the next, with the list of messages last.
    fn opening(&self, model: &Model, request: Request) -> Value;
    fn user(&self, model: &Model, content: &[Block], after_results: bool) -> Vec<Value>;
    fn reply(&self, model: &Model, reply: &Reply) -> Vec<Value>;
    /// The fields that depend on the room left in the window.
    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value;
}

fn spelling(api: Api) -> &'static dyn Spelling {
    match api {
        Api::Messages => &messages::Messages,
        Api::Responses => &responses::Responses,
        Api::Chat | Api::Other => &chat::Chat,
    }
}

/// Where requests go, below the base URL.
pub fn path(api: Api) -> &'static str {
    spelling(api).path()
}

/// Who wrote a reply, which decides how much of its reasoning may go back.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    OtherModel,
    /// This model, after a system prompt, tools or messages that have changed since.
    SameModel,
    /// This model, after exactly what precedes the reply now.
    SameModelAndPrefix,
}

impl Author {
    fn of(reply: &Origin, request: &Origin) -> Self {
        let is_other_provider = reply.provider.is_some() && reply.provider != request.provider;
        if reply.api != request.api || reply.model != request.model || is_other_provider {
            Self::OtherModel
        } else if reply.binding != request.binding {
            Self::SameModel
        } else {
            Self::SameModelAndPrefix
        }
    }

    fn is_this_model(self) -> bool {
        self != Self::OtherModel
    }
}

struct Reply<'a> {
    content: &'a [Block],
    author: Author,
    /// Parallel to the calls in `content`.
    exchanges: Vec<Exchange<'a>>,
}

/// A call and its result, in a form that any provider takes.
struct Exchange<'a> {
    id: String,
    name: String,
    arguments: Cow<'a, Value>,
    extra_content: Option<&'a Value>,
    output: &'a str,
    images: &'a [Image],
    success: bool,
}

#[derive(Default)]
pub struct Encoder {
    body: Bytes,
    /// Where the messages end in `body`.
    messages_end: usize,
    encoded_entries: usize,
    /// The history's epoch, and the origin with its digest of the system prompt and the tools.
    /// The buffer holds for as long as both do.
    built_for: Option<(u64, Origin)>,
    used_ids: HashSet<String>,
}

impl Encoder {
    pub fn encode(&mut self, model: &Model, request: Request) -> Bytes {
        let spelling = spelling(model.api);
        let wanted = Some((request.history.epoch(), request.origin.clone()));
        if self.built_for != wanted {
            let opening = spelling.opening(model, request).to_string();
            let messages_end = opening.len() - "]}".len();
            *self =
                Self { body: opening.into(), messages_end, built_for: wanted, ..Self::default() };
        }
        // This copies only if a cancelled request still holds the buffer.
        let mut body = BytesMut::from(std::mem::take(&mut self.body));
        body.truncate(self.messages_end);

        let entries = request.history.entries().len();
        for index in self.encoded_entries..entries {
            for message in self.messages_of(model, request, index) {
                if body.last() != Some(&b'[') {
                    body.put_u8(b',');
                }
                json::write(&mut (&mut body).writer(), &message);
            }
        }
        self.encoded_entries = entries;
        self.messages_end = body.len();

        // The closing fields continue the object that the opening began.
        let closing = spelling.closing(model, request.max_output).to_string();
        body.put_slice(if closing == "{}" { b"]" } else { b"]," });
        body.put_slice(&closing.as_bytes()["{".len()..]);
        self.body = body.freeze();
        self.body.clone()
    }

    fn messages_of(&mut self, model: &Model, request: Request, index: usize) -> Vec<Value> {
        let entries = request.history.entries();
        let mut item = Cow::Borrowed(&entries[index].item);
        if !model.takes_images && item.has_images() {
            item.to_mut().replace_images(&ImageNotes::implied());
        }
        if let Item::Reply { content, origin, .. } = &*item {
            let author = Author::of(origin, request.origin);
            let exchanges = self.exchanges(model, &item, author);
            return spelling(model.api).reply(model, &Reply { content, author, exchanges });
        }
        let previous = entries[..index].last();
        let after_results = previous.is_some_and(|entry| entry.item.exchanges().next().is_some());
        spelling(model.api).user(model, &item.content(), after_results)
    }

    fn exchanges<'a>(
        &mut self,
        model: &Model,
        item: &'a Item,
        author: Author,
    ) -> Vec<Exchange<'a>> {
        let mut exchanges = Vec::new();
        for (call, result) in item.exchanges() {
            let output = result.map_or(NO_RESULT, |result| &result.output);
            let arguments = match call.arguments {
                Value::Object(_) => Cow::Borrowed(&call.arguments),
                _ => Cow::Owned(json!({})),
            };
            exchanges.push(Exchange {
                id: self.wire_id(model, call, author),
                name: wire_name(&call.name),
                arguments,
                extra_content: call.extra_content.as_ref().filter(|_| author.is_this_model()),
                output: if text::is_blank(output) { "(no output)" } else { output },
                images: result.map_or(&[], |result| &result.images),
                success: result.is_some_and(|result| result.success),
            });
        }
        exchanges
    }

    /// A provider gets its own ids back unchanged. Another's are replaced if it might refuse them.
    fn wire_id(&mut self, model: &Model, call: &Call, author: Author) -> String {
        if author.is_this_model() {
            // Messages refuses an id that repeats, even one of its own.
            let original = call.provider_id.as_ref().filter(|_| model.api != Api::Messages);
            return original.unwrap_or(&call.id).clone();
        }
        if is_acceptable_id(model, &call.id) && self.used_ids.insert(call.id.clone()) {
            return call.id.clone();
        }
        let mut hashed = (0..).map(|seed| {
            let digits = format!("{:016x}", xxh3_64_with_seed(call.id.as_bytes(), seed));
            digits[..SAFE_ID_LENGTH].to_owned()
        });
        hashed.find(|id| self.used_ids.insert(id.clone())).unwrap_or_default()
    }
}

fn is_acceptable_id(model: &Model, id: &str) -> bool {
    match model.dialect {
        Dialect::Mistral => {
            id.len() == SAFE_ID_LENGTH && id.chars().all(|c| c.is_ascii_alphanumeric())
        }
        _ => (1..=MAX_CALL_ID).contains(&id.len()) && id.chars().all(is_name_character),
    }
}

/// A model may call a tool by a name that no provider would take back.
fn wire_name(name: &str) -> String {
    let name: String = name.chars().filter(|c| is_name_character(*c)).take(MAX_TOOL_NAME).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// `json!` would copy the content, which may be large.
fn message(role: &str, content: impl Into<Value>) -> Value {
    let mut message = json!({"role": role});
    message["content"] = content.into();
    message
}
