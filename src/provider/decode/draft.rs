//! A reply as it streams in. It outlives the call, so a cancelled reply can still be recorded.

use serde_json::{Map, Value};

use super::surrogates::SplitPair;
use crate::common::json;
use crate::trace::{Block, Call, Delta, DeltaKind, StopReason, Usage};

/// Past this size, a reply's pieces reach the listener in batches.
const UNBATCHED: usize = 4096;
/// JSON parsers stop at 128 levels, and arguments must still parse from inside an event.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub struct Draft<'a> {
    /// A call's arguments are raw text until [`Draft::take_content`].
    pub blocks: Vec<Block>,
    /// The stream's own number for each block, where it gave one.
    numbers: Vec<Option<u64>>,
    pub usage: Option<Usage>,
    pub reported_cents: Option<f64>,
    pub response_id: Option<String>,
    /// Set once the stream has said that the reply is whole.
    pub stop: Option<StopReason>,
    /// Set by the stream's last event.
    pub closed: bool,
    /// Grows with any content, and never with a keep-alive.
    pub size: usize,
    pub has_content: bool,
    pub(super) split_pair: SplitPair,
    listener: Option<&'a mut dyn FnMut(Delta)>,
    /// A block, and where in its text the part begins that the listener has yet to get.
    untold: Option<(usize, usize)>,
}

impl<'a> Draft<'a> {
    /// A draft that passes each piece of its content to the listener.
    pub fn telling(listener: &'a mut dyn FnMut(Delta)) -> Self {
        Self { listener: Some(listener), ..Self::default() }
    }

    pub fn open(&mut self, number: Option<u64>, block: Block) -> usize {
        self.blocks.push(block);
        self.numbers.push(number);
        self.size += size_of::<Block>();
        self.blocks.len() - 1
    }

    pub fn open_thinking(&mut self, number: Option<u64>, signature: Option<String>) -> usize {
        self.open(number, Block::Thinking { text: String::new(), signature, redacted: false })
    }

    pub fn open_call(&mut self, number: Option<u64>, id: &str, name: &str) -> usize {
        let call =
            Call { id: id.into(), name: name.into(), arguments: "".into(), ..Call::default() };
        self.size += id.len() + name.len();
        self.open(number, Block::ToolCall(call))
    }

    /// The latest block that the stream gave this number.
    pub fn numbered(&self, number: Option<u64>) -> Option<usize> {
        number.and(self.numbers.iter().rposition(|found| *found == number))
    }

    /// The text, thinking or arguments of a block so far.
    pub fn streamed(&self, index: usize) -> &str {
        streamed_text(&self.blocks[index])
    }

    pub fn append(&mut self, index: usize, piece: &str) {
        if self.untold.is_some_and(|(block, _)| block != index) {
            self.tell_listener();
        }
        let text = match &mut self.blocks[index] {
            _ if piece.is_empty() => return,
            Block::Text { text, .. }
            | Block::Thinking { text, .. }
            | Block::ToolCall(Call { arguments: Value::String(text), .. }) => text,
            _ => return,
        };
        self.untold.get_or_insert((index, text.len()));
        text.push_str(piece);
        self.has_content = true;
        self.size += piece.len();
        if self.size <= UNBATCHED {
            self.tell_listener();
        }
    }

    /// Passes on what has been held back for a batch.
    pub fn tell_listener(&mut self) {
        let Some((index, start)) = self.untold.take() else { return };
        let Some(listener) = &mut self.listener else { return };
        let block = &self.blocks[index];
        let kind = match block {
            Block::ToolCall(_) => DeltaKind::Arguments,
            Block::Thinking { .. } => DeltaKind::Thinking,
            _ => DeltaKind::Text,
        };
        listener(Delta {
            kind,
            index,
            text: streamed_text(block)[start..].into(),
            call_id: block.as_call().map(|call| call.id.clone()),
            tool_name: block.as_call().map(|call| call.name.clone()),
        });
    }

    /// Takes a block's final text from a stream that may have sent all, some or none of it before.
    pub fn complete(&mut self, index: usize, whole: &str) {
        self.tell_listener();
        match (whole.strip_prefix(self.streamed(index)), &mut self.blocks[index]) {
            (Some(rest), _) => self.append(index, rest),
            (None, Block::ToolCall(call)) if !whole.is_empty() => call.arguments = whole.into(),
            (None, _) => {}
        }
    }

    pub fn opaque_fields(&mut self) -> &mut Map<String, Value> {
        let found = self.blocks.iter().position(|block| matches!(block, Block::Opaque { .. }));
        let index = found.unwrap_or_else(|| self.open(None, Block::Opaque { fields: Map::new() }));
        let Block::Opaque { fields } = &mut self.blocks[index] else {
            unreachable!("found or opened above")
        };
        fields
    }

    pub fn take_content(&mut self) -> Vec<Block> {
        self.tell_listener();
        let mut content = std::mem::take(&mut self.blocks);
        for block in &mut content {
            if let Block::ToolCall(call) = block
                && let Some(arguments) = call.arguments.as_str().and_then(parse_arguments)
            {
                call.arguments = arguments;
            }
        }
        content
    }
}

fn streamed_text(block: &Block) -> &str {
    match block {
        Block::Text { text, .. } | Block::Thinking { text, .. } => text,
        Block::ToolCall(call) => call.arguments.as_str().unwrap_or_default(),
        _ => "",
    }
}

/// `None` for anything but an object or null, which then stays text and never runs.
fn parse_arguments(text: &str) -> Option<Value> {
    if text.trim().is_empty() {
        return Some(Map::new().into());
    }
    let arguments: Value = json::parse_str(text.trim()).ok()?;
    let is_usable = arguments.is_object() || arguments.is_null();
    (is_usable && depth(&arguments) <= MAX_DEPTH).then_some(arguments)
}

fn depth(value: &Value) -> usize {
    let deepest_inside = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    1 + deepest_inside.unwrap_or(0)
}
