//! The entries of a session in which an extension stores what it likes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::common::json;

pub const KIND: &str = "custom";
/// The entry with which `session_file.ts` says that pi has moved in the session's tree.
const MOVED: &str = "omni-agent-moved";
/// The entries with which we begin a branch.
pub const RESET: &str = "reset";
pub const WITHDRAWAL: &str = "withdrawal";

/// One such entry, without its place.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    custom_type: String,
    /// As text, since JavaScript nests deeper than our parser goes.
    data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Typed {
    r#type: String,
}

impl Stored {
    /// `None` for a line of any other kind.
    pub fn in_line(line: &[u8]) -> Option<Self> {
        let typed: Typed = json::parse(line).ok()?;
        (typed.r#type == KIND).then(|| json::parse(line).ok())?
    }

    pub fn is_move(&self) -> bool {
        self.custom_type == MOVED
    }

    pub fn is_ours(&self) -> bool {
        self.data.is_none() && [MOVED, RESET, WITHDRAWAL].contains(&self.custom_type.as_str())
    }

    fn data_text(&self) -> Option<&str> {
        self.data.as_deref().map(RawValue::get)
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.custom_type == other.custom_type && self.data_text() == other.data_text()
    }
}
