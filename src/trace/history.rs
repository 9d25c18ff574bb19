//! What the model is sent: the live part of the conversation.
//!
//! A reply and the results of its calls are one entry, so nothing can separate them, and a result
//! with no call has nowhere to go. Between two `epoch`s, entries are only ever appended.

use std::borrow::Cow;
use std::collections::HashSet;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::content::{Block, Call, Image, Origin, calls_of};
use super::payload::{Compaction, Message, ToolResult};

/// What the model reads for a call whose result was never recorded.
pub const NO_RESULT: &str = "No result provided";
/// An image costs about as many tokens as this much text.
const IMAGE_BYTES: u64 = 6400;
const OVERHEAD_BYTES: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Summary(String),
    User(Vec<Block>),
    /// `results` runs parallel to the calls in `content`.
    Reply {
        content: Vec<Block>,
        origin: Origin,
        results: Vec<Option<ToolResult>>,
    },
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The event that added it.
    pub seq: u64,
    pub item: Item,
    pub weight: Weight,
}

/// The size and the digest of some content, kept up as it grows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    pub bytes: u64,
    pub digest: u64,
}

impl Weight {
    pub fn add_text(&mut self, text: &str) {
        self.bytes += text.len() as u64;
        self.digest = xxh3_64_with_seed(text.as_bytes(), self.digest);
    }

    fn add_image(&mut self, image: &Image) {
        self.add(Self { bytes: IMAGE_BYTES, digest: xxh3_64(image.data.as_bytes()) });
    }

    pub fn add(&mut self, other: Self) {
        self.bytes += other.bytes + OVERHEAD_BYTES;
        self.digest = xxh3_64_with_seed(&other.digest.to_le_bytes(), self.digest);
    }

    pub fn hex(self) -> String {
        format!("{:016x}", self.digest)
    }

    pub fn tokens(self) -> u64 {
        self.bytes.div_ceil(4)
    }
}

impl Item {
    /// Each call with its result, if it has one yet.
    pub fn exchanges(&self) -> impl Iterator<Item = (&Call, Option<&ToolResult>)> {
        let (content, results) = match self {
            Self::Reply { content, results, .. } => (&content[..], &results[..]),
            _ => (&[][..], &[][..]),
        };
        calls_of(content).zip(results.iter().map(Option::as_ref))
    }

    pub fn content(&self) -> Cow<'_, [Block]> {
        match self {
            Self::Summary(summary) => {
                let frame = "Earlier parts of this conversation were replaced by this summary:";
                vec![Block::text(format!("{frame}\n\n<summary>\n{summary}\n</summary>"))].into()
            }
            Self::User(content) | Self::Reply { content, .. } => content.into(),
        }
    }

    pub fn has_images(&self) -> bool {
        self.content().iter().any(|block| matches!(block, Block::Image(_)))
            || self
                .exchanges()
                .any(|(_, result)| result.is_some_and(|result| !result.images.is_empty()))
    }

    /// With a note in the place of each image.
    pub fn without_images(mut self) -> Self {
        const LEFT_OUT: &str = "image omitted: model does not support images";
        match &mut self {
            Self::User(content) => {
                let images = content.iter_mut().filter(|block| matches!(block, Block::Image(_)));
                images.for_each(|image| *image = Block::text(format!("({LEFT_OUT})")));
            }
            Self::Reply { results, .. } => {
                for result in
                    results.iter_mut().flatten().filter(|result| !result.images.is_empty())
                {
                    result.images.clear();
                    result.output += &format!("\n(tool {LEFT_OUT})");
                }
            }
            Self::Summary(_) => {}
        }
        self
    }

    /// For when what precedes a reply has changed, which voids signatures over it.
    fn unbound(mut self) -> Self {
        if let Self::Reply { origin, .. } = &mut self {
            origin.binding = None;
        }
        self
    }

    fn weigh(&self) -> Weight {
        let mut weight = Weight::default();
        weight.add_text(if matches!(self, Self::Reply { .. }) { "assistant" } else { "user" });
        for block in self.content().iter() {
            match block {
                Block::Text { text, .. } | Block::Thinking { text, .. } => weight.add_text(text),
                Block::Image(image) => weight.add_image(image),
                _ => {}
            }
        }
        for (call, result) in self.exchanges() {
            weight.add_text(&call.name);
            weight.add_text(&call.arguments.to_string());
            weight.add_text(if result.is_some_and(|result| result.success) {
                "ok"
            } else {
                "error"
            });
            weight.add_text(result.map_or(NO_RESULT, |result| &result.output));
            result
                .iter()
                .flat_map(|result| &result.images)
                .for_each(|image| weight.add_image(image));
        }
        weight
    }
}

#[derive(Clone, Debug, Default)]
pub struct History {
    entries: Vec<Entry>,
    /// The weight of all entries but the last, whose results may still be arriving.
    settled: Weight,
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

    pub fn weight(&self) -> Weight {
        let mut weight = self.settled;
        self.entries.last().into_iter().for_each(|last| weight.add(last.weight));
        weight
    }

    pub fn has_call(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    pub fn push(&mut self, seq: u64, item: Item) {
        // Providers refuse an empty message, and would go on refusing it in every later request.
        if item.content().iter().any(Block::is_substantial) {
            self.push_entry(Entry { seq, weight: item.weigh(), item });
        }
    }

    fn push_entry(&mut self, entry: Entry) {
        self.settled = self.weight();
        self.call_ids.extend(entry.item.exchanges().map(|(call, _)| call.id.clone()));
        self.entries.push(entry);
    }

    pub fn add(&mut self, seq: u64, message: Message) {
        match message {
            Message::User { content } => self.push(seq, Item::User(content)),
            Message::Assistant { content, origin } => {
                let results = calls_of(&content).map(|_| None).collect();
                self.push(seq, Item::Reply { content, origin, results });
            }
            Message::Tool(result) => {
                let Some(last) = self.entries.last_mut() else { return };
                let open = last
                    .item
                    .exchanges()
                    .position(|(call, had)| had.is_none() && call.id == result.call_id);
                if let (Some(index), Item::Reply { results, .. }) = (open, &mut last.item) {
                    results[index] = Some(ToolResult { details: None, ..result });
                    last.weight = last.item.weigh();
                }
            }
        }
    }

    pub fn clear(&mut self) -> Vec<Entry> {
        std::mem::replace(self, Self { epoch: self.epoch + 1, ..Self::default() }).entries
    }

    pub fn compact(&mut self, seq: u64, compaction: Compaction) {
        let entries = self.clear();
        self.push(seq, Item::Summary(compaction.summary));
        for entry in entries {
            let kept = compaction.pinned == Some(entry.seq)
                || compaction.kept_from.is_some_and(|from| entry.seq >= from);
            if kept && !matches!(entry.item, Item::Summary(_)) {
                self.push_entry(Entry { item: entry.item.unbound(), ..entry });
            }
        }
    }

    pub fn has_images(&self) -> bool {
        self.entries.iter().any(|entry| entry.item.has_images())
    }

    pub fn drop_images(&mut self) {
        for entry in self.clear() {
            self.push(entry.seq, entry.item.without_images().unbound());
        }
    }
}
