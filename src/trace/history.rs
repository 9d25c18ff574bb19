//! What the model is sent: the live part of the conversation.
//!
//! A reply and the results of its calls are one entry, so nothing can separate them, and a result
//! with no call has nowhere to go. Between two `epoch`s, entries are only ever appended.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashSet;

use super::content::{Block, Call, Image, Origin, calls_of, describe};
use super::measure::Measure;
use super::payload::{Message, ToolResult};
use super::revision::{Compaction, ImageNotes, Withdrawal, with_prompts};

/// What the format takes as the output of a call that has no result, as an import may hold.
pub const NO_RESULT: &str = "No result provided";

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Summary {
        preface: String,
        summary: String,
        prompts: Vec<String>,
    },
    User(Vec<Block>),
    /// `results` runs parallel to the calls in `content`.
    Reply {
        content: Vec<Block>,
        origin: Origin,
        results: Vec<Option<ToolResult>>,
    },
}

impl Item {
    /// Each call with its result, if it has one yet.
    pub fn exchanges(&self) -> impl Iterator<Item = (&Call, Option<&ToolResult>)> {
        let (content, results) = match self {
            Self::Reply {
                content, results, ..
            } => (&content[..], &results[..]),
            _ => (&[][..], &[][..]),
        };
        calls_of(content).zip(results.iter().map(Option::as_ref))
    }

    pub fn is_summary(&self) -> bool {
        matches!(self, Self::Summary { .. })
    }

    pub fn content(&self) -> Cow<'_, [Block]> {
        match self {
            Self::Summary {
                preface,
                summary,
                prompts,
            } => {
                let summary = with_prompts(summary, prompts);
                let text = format!("{preface}\n\n<summary>\n{summary}\n</summary>");
                vec![Block::text(text)].into()
            }
            Self::User(content) | Self::Reply { content, .. } => content.into(),
        }
    }

    /// The words of a user that it holds.
    pub fn prompts(&self) -> Vec<String> {
        match self {
            Self::Summary { prompts, .. } => prompts.clone(),
            Self::User(content) => vec![describe(content)],
            Self::Reply { .. } => Vec::new(),
        }
    }

    /// In the order in which they are sent.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let content = match self {
            Self::User(content) | Self::Reply { content, .. } => &content[..],
            Self::Summary { .. } => &[],
        };
        let in_content = content.iter().filter_map(|block| match block {
            Block::Image(image) => Some(image),
            _ => None,
        });
        let results = self.exchanges().filter_map(|(_, result)| result);
        in_content.chain(results.flat_map(|result| &result.images))
    }

    pub fn has_images(&self) -> bool {
        self.images().next().is_some()
    }

    pub fn replace_images(&mut self, notes: &ImageNotes) {
        match self {
            Self::User(content) => {
                for block in content {
                    if let Block::Image(_) = block {
                        *block = Block::text(&notes.in_prompt);
                    }
                }
            }
            Self::Reply { results, .. } => {
                for result in results.iter_mut().flatten() {
                    if !result.images.is_empty() {
                        result.images.clear();
                        result.output.push('\n');
                        result.output.push_str(&notes.in_result);
                    }
                }
            }
            Self::Summary { .. } => {}
        }
    }

    /// Puts notes in place of what the withdrawal names here. Returns whether it names anything.
    fn redact(&mut self, own_seq: u64, withdrawal: &Withdrawal) -> bool {
        match withdrawal {
            Withdrawal::Images(notes) if self.has_images() => self.replace_images(notes),
            Withdrawal::Results { seq, note } if *seq == own_seq => self.replace_results(note),
            Withdrawal::Reasoning if self.has_reasoning() => self.remove_reasoning(),
            _ => return false,
        }
        true
    }

    pub fn has_reasoning(&self) -> bool {
        let Self::Reply { content, .. } = self else {
            return false;
        };
        let is_signed = |block: &Block| {
            block
                .as_call()
                .is_some_and(|call| call.extra_content.is_some())
        };
        content
            .iter()
            .any(|block| block.is_reasoning() || is_signed(block))
    }

    /// The reply then counts as another model's, so nothing that is bound to it goes back.
    fn remove_reasoning(&mut self) {
        let Self::Reply {
            content, origin, ..
        } = self
        else {
            return;
        };
        content.retain(|block| !block.is_reasoning());
        for block in content {
            if let Block::ToolCall(call) = block {
                call.extra_content = None;
            }
        }
        *origin = Origin::default();
    }

    fn replace_results(&mut self, note: &str) {
        if let Self::Reply { results, .. } = self {
            for result in results.iter_mut().flatten() {
                result.output = note.into();
                result.images.clear();
            }
        }
    }

    /// For when what precedes a reply has changed, which voids signatures over it.
    fn unbind(&mut self) {
        if let Self::Reply { origin, .. } = self {
            origin.binding = None;
        }
    }

    fn measure(&self) -> Measure {
        let mut measure = Measure::default();
        measure.add_text(if matches!(self, Self::Reply { .. }) {
            "assistant"
        } else {
            "user"
        });
        for block in self.content().iter() {
            match block {
                Block::Text { text, .. } | Block::Thinking { text, .. } => measure.add_text(text),
                Block::Image(image) => measure.add_image(image),
                _ => {}
            }
        }
        for (call, result) in self.exchanges() {
            let succeeded = result.is_some_and(|result| result.success);
            measure.add_text(&call.name);
            measure.add_text(&call.arguments.to_string());
            measure.add_text(if succeeded { "ok" } else { "error" });
            measure.add_text(result.map_or(NO_RESULT, |result| &result.output));
            for image in result.iter().flat_map(|result| &result.images) {
                measure.add_image(image);
            }
        }
        measure
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The event that added it.
    pub seq: u64,
    pub item: Item,
    /// Taken on demand, or a reply would be measured again for each of its results.
    measure: OnceCell<Measure>,
}

impl Entry {
    pub fn measure(&self) -> Measure {
        *self.measure.get_or_init(|| self.item.measure())
    }
}

#[derive(Clone, Debug, Default)]
pub struct History {
    entries: Vec<Entry>,
    /// The measure of all entries but the last, whose results may still be arriving.
    settled: Measure,
    call_ids: HashSet<String>,
    epoch: u64,
}

impl History {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Changes whenever entries are removed or changed.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn measure(&self) -> Measure {
        let mut measure = self.settled;
        if let Some(last) = self.entries.last() {
            measure.add(last.measure());
        }
        measure
    }

    pub fn has_call(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    pub fn has_images(&self) -> bool {
        self.entries.iter().any(|entry| entry.item.has_images())
    }

    pub fn has_reasoning(&self) -> bool {
        self.entries.iter().any(|entry| entry.item.has_reasoning())
    }

    pub fn push(&mut self, seq: u64, item: Item) {
        // Providers refuse an empty message, and would go on refusing it in every later request.
        if !item.content().iter().any(Block::is_substantial) {
            return;
        }
        self.settled = self.measure();
        self.call_ids
            .extend(item.exchanges().map(|(call, _)| call.id.clone()));
        self.entries.push(Entry {
            seq,
            item,
            measure: OnceCell::new(),
        });
    }

    pub fn add(&mut self, seq: u64, message: Message) {
        match message {
            Message::User { content } => self.push(seq, Item::User(content)),
            Message::Assistant { content, origin } => {
                let results = calls_of(&content).map(|_| None).collect();
                self.push(
                    seq,
                    Item::Reply {
                        content,
                        origin,
                        results,
                    },
                );
            }
            Message::Tool(result) => self.add_result(result),
            Message::Unknown => {}
        }
    }

    fn add_result(&mut self, result: ToolResult) {
        let Some(last) = self.entries.last_mut() else {
            return;
        };
        let place = last
            .item
            .exchanges()
            .position(|(call, earlier)| earlier.is_none() && call.id == result.call_id);
        if let (Some(place), Item::Reply { results, .. }) = (place, &mut last.item) {
            results[place] = Some(ToolResult {
                details: None,
                ..result
            });
            last.measure.take();
        }
    }

    /// Returns the entries that it had.
    pub fn clear(&mut self) -> Vec<Entry> {
        let empty = Self {
            epoch: self.epoch + 1,
            ..Self::default()
        };
        std::mem::replace(self, empty).entries
    }

    pub fn compact(&mut self, seq: u64, compaction: Compaction) {
        let entries = self.clear();
        let preface = compaction
            .preface
            .unwrap_or(Compaction::IMPLIED_PREFACE.into());
        self.push(
            seq,
            Item::Summary {
                preface,
                summary: compaction.summary,
                prompts: compaction.prompts,
            },
        );
        for mut entry in entries {
            let is_pinned = compaction.pinned == Some(entry.seq);
            let is_recent = compaction.kept_from.is_some_and(|from| entry.seq >= from);
            if (is_pinned || is_recent) && !entry.item.is_summary() {
                entry.item.unbind();
                self.push(entry.seq, entry.item);
            }
        }
    }

    pub fn withdraw(&mut self, withdrawal: &Withdrawal) {
        let mut prefix_has_changed = false;
        for Entry { seq, mut item, .. } in self.clear() {
            if prefix_has_changed {
                item.unbind();
            }
            if withdrawal.removes(seq) {
                prefix_has_changed = true;
                continue;
            }
            prefix_has_changed |= item.redact(seq, withdrawal);
            self.push(seq, item);
        }
    }

    /// A copy with these taken out.
    pub fn without<'a>(&self, withdrawals: impl IntoIterator<Item = &'a Withdrawal>) -> Self {
        let mut copy = self.clone();
        for withdrawal in withdrawals {
            copy.withdraw(withdrawal);
        }
        copy
    }
}
