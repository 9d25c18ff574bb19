//! A reply as it streams in. It outlives the call, so a cancelled reply can still be recorded.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::surrogates::SplitPair;
use super::think_tags::{Split, ThinkTags};
use super::{arguments, ending};
use crate::common::text;
use crate::trace::{Block, Call, Delta, DeltaKind, Failure, Reported, StopReason, Usage};

/// Past this size, the pieces of a batch reach the listener as one.
const UNJOINED: usize = 4096;
const LONGEST_REASON: usize = 200;

#[derive(Default)]
pub struct Draft<'a> {
    /// A call's arguments are raw text until [`Draft::take_content`].
    pub blocks: Vec<Block>,
    /// The stream's own number for each block, where it gave one.
    numbers: Vec<Option<u64>>,
    pub usage: Option<Usage>,
    pub reported_cents: Option<f64>,
    pub reported: Reported,
    pub response_id: Option<String>,
    /// Set once the stream has said that the reply is whole.
    pub stop: Option<StopReason>,
    /// The provider's own words for a refusal.
    pub stop_details: Option<String>,
    /// Set by the stream's last event.
    pub closed: bool,
    /// Grows with any content, and never with a keep-alive.
    pub size: usize,
    /// It is shared, so that it can be watched while the reply is read.
    pub has_content: Rc<Cell<bool>>,
    think_tags: ThinkTags,
    pub(super) split_pair: SplitPair,
    listener: Option<&'a mut dyn FnMut(Delta)>,
    /// What the listener has yet to get.
    untold: Vec<Delta>,
}

impl<'a> Draft<'a> {
    /// A draft that passes each piece of its content to the listener.
    pub fn telling(listener: &'a mut dyn FnMut(Delta)) -> Self {
        Self {
            listener: Some(listener),
            ..Self::default()
        }
    }

    pub fn open(&mut self, number: Option<u64>, block: Block) -> usize {
        self.blocks.push(block);
        self.numbers.push(number);
        self.size += size_of::<Block>();
        self.blocks.len() - 1
    }

    pub fn open_thinking(&mut self, number: Option<u64>, signature: Option<String>) -> usize {
        self.open(
            number,
            Block::Thinking {
                text: String::new(),
                signature,
                redacted: false,
            },
        )
    }

    pub fn open_call(&mut self, number: Option<u64>, id: &str, name: &str) -> usize {
        let call = Call {
            id: id.into(),
            name: name.into(),
            arguments: "".into(),
            ..Call::default()
        };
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
        let text = match &mut self.blocks[index] {
            _ if piece.is_empty() => return,
            Block::Text { text, .. }
            | Block::Thinking { text, .. }
            | Block::ToolCall(Call {
                arguments: Value::String(text),
                ..
            }) => text,
            _ => return,
        };
        text.push_str(piece);
        self.has_content.set(true);
        self.size += piece.len();
        if self.listener.is_some() {
            self.hold_for_listener(index, piece);
        }
    }

    fn hold_for_listener(&mut self, index: usize, piece: &str) {
        if let Some(last) = self.untold.last_mut()
            && last.index == index
            && self.size > UNJOINED
        {
            return last.text.push_str(piece);
        }
        let block = &self.blocks[index];
        let kind = match block {
            Block::ToolCall(_) => DeltaKind::Arguments,
            Block::Thinking { .. } => DeltaKind::Thinking,
            _ => DeltaKind::Text,
        };
        self.untold.push(Delta {
            kind,
            index,
            text: piece.into(),
            call_id: block.as_call().map(|call| call.id.clone()),
            tool_name: block.as_call().map(|call| call.name.clone()),
        });
    }

    /// Passes on what has been held back for a batch.
    pub fn tell_listener(&mut self) {
        if let Some(listener) = &mut self.listener {
            self.untold.drain(..).for_each(listener);
        }
    }

    /// Takes a block's final text from a stream that may have sent all, some or none of it before.
    pub fn complete(&mut self, index: usize, whole: &str) {
        match (
            whole.strip_prefix(self.streamed(index)),
            &mut self.blocks[index],
        ) {
            (Some(rest), _) => self.append(index, rest),
            (None, Block::ToolCall(call)) if !whole.is_empty() => call.arguments = whole.into(),
            (None, _) => {}
        }
    }

    pub fn opaque_fields(&mut self) -> &mut Map<String, Value> {
        let found = self
            .blocks
            .iter()
            .position(|block| matches!(block, Block::Opaque { .. }));
        let index = found.unwrap_or_else(|| self.open(None, Block::Opaque { fields: Map::new() }));
        let Block::Opaque { fields } = &mut self.blocks[index] else {
            unreachable!("found or opened above")
        };
        fields
    }

    /// For an API whose reply has one text, which may begin with thinking in tags.
    pub fn add_text(&mut self, piece: &str) {
        if self.think_tags.is_in_answer() {
            return self.add_answer(piece);
        }
        let split = self.think_tags.push(piece);
        self.add_split(split);
    }

    fn add_split(&mut self, Split { thought, answer }: Split) {
        if !thought.is_empty() {
            self.add_thinking(None, &thought);
        }
        self.add_answer(&answer);
    }

    fn add_answer(&mut self, piece: &str) {
        if piece.is_empty() {
            return;
        }
        let found = self
            .blocks
            .iter()
            .position(|block| block.as_text().is_some());
        let index = found.unwrap_or_else(|| self.open(None, Block::text("")));
        self.append(index, piece);
    }

    /// For an API whose reply has one thought. `field` is where it must go back, if anywhere.
    pub fn add_thinking(&mut self, field: Option<&str>, piece: &str) {
        let found = self
            .blocks
            .iter()
            .position(|block| matches!(block, Block::Thinking { .. }));
        let index = found.unwrap_or_else(|| self.open_thinking(None, field.map(String::from)));
        self.append(index, piece);
    }

    /// A reason may be given twice, and then a bad one stands.
    pub fn end_with(&mut self, reason: &str) -> Result<(), Failure> {
        self.reported.stop_reason = Some(text::head(reason, LONGEST_REASON).into());
        let stop = ending::stop_reason(reason)?;
        if stop == StopReason::Refusal {
            self.stop_details.get_or_insert_with(|| reason.into());
        }
        if stop != StopReason::Stop || self.stop.is_none() {
            self.stop = Some(stop);
        }
        Ok(())
    }

    pub fn take_content(&mut self) -> Vec<Block> {
        let held_back = self.think_tags.finish();
        self.add_split(held_back);
        self.tell_listener();
        let mut content = std::mem::take(&mut self.blocks);
        for block in &mut content {
            if let Block::ToolCall(call) = block
                && let Some(arguments) = call.arguments.as_str().and_then(arguments::parse)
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
