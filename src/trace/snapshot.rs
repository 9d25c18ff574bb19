//! The state of the working folder before a change to it, or after one.

use serde::{Deserialize, Serialize};

use crate::common::json::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub stage: Stage,
    /// The top of the git work tree, from which every path starts.
    pub root: String,
    /// The part of it that was looked at.
    pub folder: String,
    /// Its id in the store beside the trace.
    pub tree: String,
    /// Before a change, the name of the store's list of what git ignored then.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored: String,
    /// Before a change, the commit that the user's repository was at.
    #[serde(skip_serializing_if = "is_default")]
    pub commit: String,
    /// Very large files, unreadable ones, and other repositories.
    #[serde(skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
    /// Why there is no tree.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

impl Snapshot {
    /// Ends the change that this one began, when the folder may by now hold other work too.
    pub fn with_unknown_end(self, cause: &str) -> Self {
        Self {
            stage: Stage::After,
            root: self.root,
            folder: self.folder,
            error: Some(cause.into()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Before,
    After,
    #[default]
    #[serde(other)]
    Unknown,
}
