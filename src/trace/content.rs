//! What a message is made of, in terms that belong to no one provider.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::common::json::is_default;
use crate::common::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Messages,
    Responses,
    #[serde(other)]
    Other,
}

/// Who wrote a reply. Signed and opaque blocks only ever go back to their writer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub api: Api,
    pub model: String,
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// A digest of the system prompt and tools, to which some providers bind their signatures.
    #[serde(skip_serializing_if = "is_default")]
    pub binding: Option<String>,
    /// Its effort, if the model takes a change of that among the messages.
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        phase: Option<String>,
        /// The id of its item in Responses.
        #[serde(default, skip_serializing_if = "is_default")]
        item_id: Option<String>,
    },
    Thinking {
        text: String,
        /// What the API needs in order to take the block back: Anthropic's signature, a whole
        /// Responses item, or the name of the chat field that the text came in.
        #[serde(default, skip_serializing_if = "is_default")]
        signature: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        redacted: bool,
    },
    Image(Image),
    ToolCall(Call),
    /// Fields of a chat message that its provider wants echoed unchanged.
    Opaque {
        fields: Map<String, Value>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// Base64. The history shares it with requests.
    pub data: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Unique within the history.
    pub id: String,
    pub name: String,
    /// An object or null; or, if the model wrote anything else, that text as a string.
    pub arguments: Value,
    /// The provider's own id, where it could not serve as `id`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_content: Option<Value>,
    /// The id of its item in Responses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item_id: Option<String>,
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text {
            text: text.into(),
            phase: None,
            item_id: None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text { text, .. } = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Self::ToolCall(call) = self {
            Some(call)
        } else {
            None
        }
    }

    pub fn is_reasoning(&self) -> bool {
        matches!(self, Self::Thinking { .. } | Self::Opaque { .. })
    }

    /// Whether the block alone makes a message worth sending.
    pub fn is_substantial(&self) -> bool {
        matches!(self, Self::ToolCall(_) | Self::Image(_))
            || self.as_text().is_some_and(|text| !text::is_blank(text))
    }
}

pub fn text_of(content: &[Block]) -> String {
    content.iter().filter_map(Block::as_text).collect()
}

pub fn calls_of(content: &[Block]) -> impl Iterator<Item = &Call> {
    content.iter().filter_map(Block::as_call)
}

impl Image {
    /// The media type that a file's first bytes announce, among those that models take.
    pub fn sniff(bytes: &[u8]) -> Option<&'static str> {
        match bytes {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [
                b'R',
                b'I',
                b'F',
                b'F',
                _,
                _,
                _,
                _,
                b'W',
                b'E',
                b'B',
                b'P',
                ..,
            ] => Some("image/webp"),
            _ => None,
        }
    }

    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }

    pub fn markdown(&self) -> String {
        format!("![]({})", self.url())
    }

    /// Reads `![alt](data:image/...;base64,...)` off the start of `text`, and returns the rest.
    fn take(text: &str) -> Option<(Self, &str)> {
        let (alt, _) = text::head(text, 256).split_once("](data:image/")?;
        let url = &text[alt.len() + 2..];
        let (header, _) = text::head(url, 32).split_once(";base64,")?;
        let encoded = &url[header.len() + ";base64,".len()..];
        let length = encoded
            .bytes()
            .position(|byte| !byte.is_ascii_alphanumeric() && !b"+/=".contains(&byte))?;
        let (data, rest) = encoded.split_at(length);
        // Text that only looks like an image stays text. The bytes know their type better than the label.
        let start = BASE64_STANDARD
            .decode(text::head(data, 16))
            .ok()
            .filter(|start| !start.is_empty())?;
        let labelled = ["image/png", "image/jpeg", "image/gif", "image/webp"]
            .into_iter()
            .find(|known| header.ends_with(known));
        let media_type = Self::sniff(&start).or(labelled)?;
        let image = Self {
            media_type: media_type.into(),
            data: data.into(),
        };
        (!alt.contains(']')).then_some((image, rest.strip_prefix(')')?))
    }
}

/// Splits a prompt into its text and its inline images.
pub fn parse_prompt(prompt: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut done = 0;
    for at in memchr::memmem::find_iter(prompt.as_bytes(), b"![") {
        if at >= done
            && let Some((image, rest)) = Image::take(&prompt[at..])
        {
            blocks.push(Block::text(prompt[done..at].trim_end_matches('\n')));
            blocks.push(Block::Image(image));
            done = prompt.len() - rest.len();
        }
    }
    blocks.push(Block::text(&prompt[done..]));
    blocks.retain(Block::is_substantial);
    blocks
}

/// The content for people to read, with a placeholder for each image.
pub fn describe(content: &[Block]) -> String {
    let part = |block: &Block| match block {
        Block::Image(image) => Some(format!("[{}]", image.media_type)),
        _ => block.as_text().map(str::to_owned),
    };
    content
        .iter()
        .filter_map(part)
        .collect::<Vec<_>>()
        .join("\n")
}
