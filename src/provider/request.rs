//! Builds request bodies. Each entry of the history is encoded once, into a buffer that every
//! later request shares, so a request's prefix is byte for byte the previous request.
//!
//! What makes history acceptable to any provider is decided here; the API files only spell it.

use std::borrow::Cow;
use std::collections::HashSet;

use bytes::{BufMut, Bytes, BytesMut};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::draft::Draft;
use super::model::Model;
use super::presets::Dialect;
use crate::common::text;
use crate::trace::content::Image;
use crate::trace::history::NO_RESULT;
use crate::trace::{Api, Block, Call, Failure, History, Item, Origin, ToolSpec};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub history: &'a History,
    /// That which the reply will have.
    pub origin: &'a Origin,
    pub max_output: Option<u64>,
}

/// One API's spelling of requests and replies.
pub trait Wire {
    fn path(&self) -> &'static str;
    /// The fields that never change, with the list of messages last.
    fn opening(&self, model: &Model, request: Request) -> Value;
    fn user(&self, model: &Model, content: &[Block], after_results: bool) -> Vec<Value>;
    fn reply(&self, model: &Model, reply: &Reply) -> Vec<Value>;
    /// The fields that depend on the room left in the window.
    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value;
    /// Applies one streamed event.
    fn read(&self, dialect: Dialect, data: &str, draft: &mut Draft) -> Result<(), Failure>;
}

/// How much of a reply's reasoning may go back to the model.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Kinship {
    Foreign,
    SameModel,
    /// All that precedes the reply is also as it was.
    SamePrefix,
}

pub struct Reply<'a> {
    pub content: &'a [Block],
    pub kinship: Kinship,
    /// Parallel to the calls in `content`.
    pub exchanges: Vec<Exchange<'a>>,
}

pub struct Exchange<'a> {
    pub id: String,
    pub name: String,
    pub arguments: Cow<'a, Value>,
    pub extra_content: Option<&'a Value>,
    pub output: &'a str,
    pub images: &'a [Image],
    pub success: bool,
}

#[derive(Default)]
pub struct Encoder {
    body: Bytes,
    /// Where the messages end in `body`.
    messages_end: usize,
    entries: usize,
    epoch: Option<u64>,
    ids: HashSet<String>,
}

impl Encoder {
    pub fn encode(&mut self, wire: &dyn Wire, model: &Model, request: Request) -> Bytes {
        let epoch = Some(request.history.epoch());
        if self.epoch != epoch {
            let opening = wire.opening(model, request).to_string();
            let messages_end = opening.len() - "]}".len();
            *self = Self { body: opening.into(), messages_end, epoch, ..Self::default() };
        }
        // This copies only if a cancelled request still holds the buffer.
        let mut body = BytesMut::from(std::mem::take(&mut self.body));
        body.truncate(self.messages_end);

        let entries = request.history.entries();
        for (index, entry) in entries.iter().enumerate().skip(self.entries) {
            let imageless = (!model.takes_images && entry.item.has_images())
                .then(|| entry.item.clone().without_images());
            let messages = match imageless.as_ref().unwrap_or(&entry.item) {
                item @ Item::Reply { content, origin, .. } => {
                    let kinship = kinship(origin, request.origin);
                    wire.reply(
                        model,
                        &Reply {
                            content,
                            kinship,
                            exchanges: self.exchanges(model, item, kinship),
                        },
                    )
                }
                item => {
                    let after_results = entries[..index]
                        .last()
                        .is_some_and(|last| last.item.exchanges().next().is_some());
                    wire.user(model, &item.content(), after_results)
                }
            };
            for message in messages {
                if body.last() != Some(&b'[') {
                    body.put_u8(b',');
                }
                crate::common::json::write(&mut (&mut body).writer(), &message);
            }
        }
        (self.entries, self.messages_end) = (entries.len(), body.len());

        let closing = wire.closing(model, request.max_output).to_string();
        body.put_slice(if closing == "{}" { b"]" } else { b"]," });
        body.put_slice(&closing.as_bytes()[1..]);
        self.body = body.freeze();
        self.body.clone()
    }

    fn exchanges<'a>(
        &mut self,
        model: &Model,
        item: &'a Item,
        kinship: Kinship,
    ) -> Vec<Exchange<'a>> {
        let exchanges = item.exchanges().map(|(call, result)| {
            let output = result.map_or(NO_RESULT, |result| &result.output);
            let name: String = call.name.chars().filter(|c| is_plain(*c)).take(64).collect();
            Exchange {
                id: self.wire_id(model, call, kinship),
                name: if name.is_empty() { "unnamed".into() } else { name },
                arguments: if call.arguments.is_object() {
                    Cow::Borrowed(&call.arguments)
                } else {
                    Cow::Owned(json!({}))
                },
                extra_content: call.extra_content.as_ref().filter(|_| kinship > Kinship::Foreign),
                output: if text::is_blank(output) { "(no output)" } else { output },
                images: result.map_or(&[], |result| &result.images),
                success: result.is_some_and(|result| result.success),
            }
        });
        exchanges.collect()
    }

    /// A provider gets its own ids back unchanged. Another's are replaced if it might refuse them.
    fn wire_id(&mut self, model: &Model, call: &Call, kinship: Kinship) -> String {
        let own =
            call.provider_id.as_ref().filter(|_| model.api != Api::Messages).unwrap_or(&call.id);
        if kinship > Kinship::Foreign {
            return own.clone();
        }
        let fits = match model.dialect {
            Dialect::Mistral => {
                call.id.len() == 9 && call.id.chars().all(|c| c.is_ascii_alphanumeric())
            }
            _ => (1..=40).contains(&call.id.len()) && call.id.chars().all(is_plain),
        };
        let hashed =
            (0..).map(|seed| format!("{:09x}", xxh3_64_with_seed(call.id.as_bytes(), seed) >> 28));
        let mut candidates = fits.then(|| call.id.clone()).into_iter().chain(hashed);
        candidates.find(|id| self.ids.insert(id.clone())).unwrap_or_default()
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn kinship(theirs: &Origin, ours: &Origin) -> Kinship {
    match theirs {
        _ if theirs.api != ours.api || theirs.model != ours.model => Kinship::Foreign,
        _ if theirs.provider.is_some() && theirs.provider != ours.provider => Kinship::Foreign,
        _ if theirs.binding != ours.binding => Kinship::SameModel,
        _ => Kinship::SamePrefix,
    }
}
