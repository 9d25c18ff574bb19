//! Builds request bodies. Each entry of the history is encoded once, into a buffer that every
//! later request shares, so a request begins with the very bytes of the one before.
//!
//! What makes a history acceptable to any provider is decided here; the API files only spell it.

mod body;
mod chat;
mod effort;
mod messages;
mod responses;
mod strict;
mod user_fields;

use std::borrow::Cow;
use std::collections::HashSet;

use bytes::Bytes;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::model::Model;
use super::presets::Dialect;
use super::thinking::{Level, Thinking};
use crate::common::text;
use crate::trace::content::Image;
use crate::trace::history::NO_RESULT;
use crate::trace::{Api, Block, Call, Entry, Extra, History, ImageNotes, Item, Origin, ToolSpec};
use body::Body;

/// Where a reply's opaque fields keep Mistral's signature of its thinking.
pub const THINKING_SIGNATURE: &str = "thinking_signature";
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
    pub thinking: Option<Thinking>,
    pub omits: &'a [Extra],
}

impl Request<'_> {
    fn has(&self, extra: Extra) -> bool {
        !self.omits.contains(&extra)
    }

    /// It is the same for requests that begin alike.
    pub fn cache_key(&self) -> Option<String> {
        let first = self
            .history
            .entries()
            .first()
            .filter(|_| self.has(Extra::CacheKey))?;
        Some(first.measure().digest_in_hex())
    }

    fn cache_marker(&self, model: &Model) -> Option<Value> {
        let mut marker = json!({"type": "ephemeral"});
        if self.has(Extra::LongCache) {
            marker["ttl"] = json!("1h");
        }
        (model.takes_cache_markers() && self.has(Extra::CacheMarkers)).then_some(marker)
    }

    fn level(&self, model: &Model) -> Option<Level> {
        model.reasoning.nearest(self.thinking?)
    }

    fn output_limit(&self, model: &Model) -> Option<u64> {
        if model.has_own_max_output {
            return self.max_output;
        }
        // Messages insists on one.
        let wanted = self
            .max_output
            .filter(|_| self.has(Extra::OutputLimit) || model.api == Api::Messages)?;
        Some(
            self.omits
                .iter()
                .filter_map(|extra| extra.output_cap())
                .fold(wanted, u64::min),
        )
    }
}

/// One API's spelling of a request.
trait Spelling {
    /// The fields that stay the same from one request to the next, with the list of messages last.
    fn opening(&self, model: &Model, request: Request) -> Value;
    fn user(&self, content: &[Block]) -> Value;
    fn reply(&self, model: &Model, reply: &Reply) -> Vec<Value>;
    /// The fields that depend on the room left in the window.
    fn closing(&self, model: &Model, request: Request) -> Value;
}

fn spelling(api: Api) -> &'static dyn Spelling {
    match api {
        Api::Messages => &messages::Messages,
        Api::Responses => &responses::Responses,
        Api::Chat | Api::Other => &chat::Chat,
    }
}

/// Where requests go, below the base URL.
pub fn path(model: &Model) -> &'static str {
    match model.api {
        Api::Messages => "messages",
        Api::Responses
            if model.dialect == Dialect::Codex && !model.base_url.ends_with("/codex") =>
        {
            "codex/responses"
        }
        Api::Responses => "responses",
        Api::Chat | Api::Other => "chat/completions",
    }
}

/// The fields before the messages, and those after them.
fn frame(model: &Model, request: Request) -> [Value; 2] {
    let spelling = spelling(model.api);
    let opening = spelling.opening(model, request);
    let opening_keys = user_fields::keys_of(&opening);
    let closing =
        user_fields::merged_closing(spelling.closing(model, request), &opening_keys, &model.body);
    [user_fields::merged_opening(opening, &model.body), closing]
}

/// The extras whose omission would change this request.
pub fn extras_of(model: &Model, request: Request) -> Vec<Extra> {
    let whole = frame(model, request);
    let changes_frame = |extra: Extra| {
        let omits = [request.omits, &[extra]].concat();
        frame(
            model,
            Request {
                omits: &omits,
                ..request
            },
        ) != whole
    };
    let entries = request.history.entries();
    let repeats_roles = model.api == Api::Chat
        && !needs_alternation(model, request)
        && (0..entries.len()).any(|index| repeats_role(entries, index));
    let is_sent = |extra: &Extra| match extra {
        Extra::RepeatedRoles => repeats_roles,
        Extra::EffortInMessages => request.changes_effort(model),
        _ => changes_frame(*extra),
    };
    Extra::ALL.into_iter().filter(is_sent).collect()
}

/// Whether that entry gives a user's message with no reply of the model's just before it.
fn repeats_role(entries: &[Entry], index: usize) -> bool {
    let is_reply = |item: &Item| matches!(item, Item::Reply { .. });
    let item = &entries[index].item;
    if is_reply(item) {
        return item.has_images();
    }
    let previous = entries[..index].last().map(|entry| &entry.item);
    previous.is_some_and(|item| !is_reply(item) || item.exchanges().next().is_some())
}

/// Mistral refuses a user's message after a tool's, and strict chat templates one after a user's too.
fn needs_alternation(model: &Model, request: Request) -> bool {
    model.api == Api::Chat
        && (model.dialect == Dialect::Mistral || !request.has(Extra::RepeatedRoles))
}

/// What is put between two messages that may not follow each other.
fn bridge() -> Value {
    message("assistant", "Noted.")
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
    needs_alternation: bool,
}

/// A call and its result, in a form that any provider takes.
struct Exchange<'a> {
    id: String,
    name: String,
    arguments: Cow<'a, Value>,
    extra_content: Option<&'a Value>,
    item_id: Option<&'a str>,
    output: &'a str,
    images: &'a [Image],
    success: bool,
}

#[derive(Default)]
pub struct Encoder {
    body: Body,
    encoded_entries: usize,
    /// The history's epoch, the origin with its digest of the system prompt and the tools, and what
    /// is omitted. The buffer holds for as long as these do.
    built_for: Option<(u64, Origin, Vec<Extra>)>,
    opening_keys: Vec<String>,
    used_ids: HashSet<String>,
    /// That of the last reply which has one.
    effort: Option<String>,
}

impl Encoder {
    /// The parts of the body, in order.
    pub fn encode(&mut self, model: &Model, request: Request) -> Vec<Bytes> {
        let wanted = Some((
            request.history.epoch(),
            request.origin.clone(),
            request.omits.to_vec(),
        ));
        if self.built_for != wanted {
            let opening = spelling(model.api).opening(model, request);
            let opening_keys = user_fields::keys_of(&opening);
            *self = Self {
                body: Body::new(&user_fields::merged_opening(opening, &model.body)),
                built_for: wanted,
                opening_keys,
                ..Self::default()
            };
        }
        let mut body = std::mem::take(&mut self.body);
        let mut open = body.open();
        let entries = request.history.entries();
        let next_effort = request.effort_in_messages(model);
        for (index, entry) in entries.iter().enumerate().skip(self.encoded_entries) {
            if let Some(effort) = next_effort.as_ref().and(request.effort_of(&entry.item)) {
                let before = self.effort.replace(effort.into());
                open.add(effort::change(model.api, before.as_deref(), effort), []);
            }
            open.add(self.messages_of(model, request, index), entry.item.images());
        }
        self.encoded_entries = entries.len();

        let last =
            next_effort.and_then(|next| effort::change(model.api, self.effort.as_deref(), &next));
        let closing = spelling(model.api).closing(model, request);
        let closing = user_fields::merged_closing(closing, &self.opening_keys, &model.body);
        let parts = open.close(last, &closing);
        self.body = body;
        parts
    }

    fn messages_of(&mut self, model: &Model, request: Request, index: usize) -> Vec<Value> {
        let entries = request.history.entries();
        let mut item = Cow::Borrowed(&entries[index].item);
        if !model.takes_images && item.has_images() {
            item.to_mut().replace_images(&ImageNotes::implied());
        }
        let needs_alternation = needs_alternation(model, request);
        if let Item::Reply {
            content, origin, ..
        } = &*item
        {
            let author = Author::of(origin, request.origin);
            let exchanges = self.exchanges(model, &item, author);
            return spelling(model.api).reply(
                model,
                &Reply {
                    content,
                    author,
                    exchanges,
                    needs_alternation,
                },
            );
        }
        let bridge = (needs_alternation && repeats_role(entries, index)).then(bridge);
        bridge
            .into_iter()
            .chain([spelling(model.api).user(&item.content())])
            .collect()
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
                extra_content: call
                    .extra_content
                    .as_ref()
                    .filter(|_| author.is_this_model()),
                item_id: call.item_id.as_deref(),
                output: if text::is_blank(output) {
                    "(no output)"
                } else {
                    output
                },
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
            let original = call
                .provider_id
                .as_ref()
                .filter(|_| model.api != Api::Messages);
            return original.unwrap_or(&call.id).clone();
        }
        if is_acceptable_id(model, &call.id) && self.used_ids.insert(call.id.clone()) {
            return call.id.clone();
        }
        let mut hashed = (0..).map(|seed| {
            let digits = format!("{:016x}", xxh3_64_with_seed(call.id.as_bytes(), seed));
            digits[..SAFE_ID_LENGTH].to_owned()
        });
        hashed
            .find(|id| self.used_ids.insert(id.clone()))
            .unwrap_or_default()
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
    let name: String = name
        .chars()
        .filter(|c| is_name_character(*c))
        .take(MAX_TOOL_NAME)
        .collect();
    if name.is_empty() {
        "unnamed".into()
    } else {
        name
    }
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
