//! A reply as it streams in. It outlives the call, so a cancelled reply can still be recorded.

use serde_json::{Map, Value};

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
    listener: Option<&'a mut dyn FnMut(Delta)>,
    /// A block, and where in its text the part begins that the listener has yet to get.
    untold: Option<(usize, usize)>,
}

impl<'a> Draft<'a> {
    pub fn new(listener: Option<&'a mut dyn FnMut(Delta)>) -> Self {
        Self { listener, ..Self::default() }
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
        match &self.blocks[index] {
            Block::Text { text, .. } | Block::Thinking { text, .. } => text,
            Block::ToolCall(call) => call.arguments.as_str().unwrap_or_default(),
            _ => "",
        }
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

    pub fn tell_listener(&mut self) {
        let Some((index, start)) = self.untold.take().filter(|_| self.listener.is_some()) else {
            return;
        };
        let (kind, call) = match &self.blocks[index] {
            Block::ToolCall(call) => {
                (DeltaKind::Arguments, Some((call.id.clone(), call.name.clone())))
            }
            Block::Thinking { .. } => (DeltaKind::Thinking, None),
            _ => (DeltaKind::Text, None),
        };
        let ((call_id, tool_name), text) = (call.unzip(), self.streamed(index)[start..].into());
        if let Some(listener) = &mut self.listener {
            listener(Delta { kind, index, text, call_id, tool_name });
        }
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
            if let Block::ToolCall(Call { arguments, .. }) = block {
                match arguments.as_str().map(str::trim) {
                    Some("") => *arguments = Map::new().into(),
                    Some(raw)
                        if let Ok(object @ (Value::Object(_) | Value::Null)) =
                            crate::common::json::parse(raw.as_bytes())
                            && depth(&object) <= MAX_DEPTH =>
                    {
                        *arguments = object
                    }
                    _ => {}
                }
            }
        }
        content
    }
}

fn depth(value: &Value) -> usize {
    let inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values));
    1 + inner.map(depth).max().unwrap_or(0)
}

/// Usage from an API whose input count includes cached tokens.
pub fn usage_with_cached(input: &Value, output: &Value, details: &Value) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let (cache_read, cache_write) =
        (count(&details["cached_tokens"]), count(&details["cache_write_tokens"]));
    let input = count(input).saturating_sub(cache_read).saturating_sub(cache_write);
    Usage { input, output: count(output), cache_read, cache_write }
}
