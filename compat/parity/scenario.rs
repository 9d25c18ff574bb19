//! A scenario is data: files, prompts, control actions with their triggers, and the model's script.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::allowed::{self, Judgement};
use crate::common::document;
use crate::common::json::items;
use crate::mock::script::Script;
use crate::trace::{Api, Outcome};

const BUILT_IN: [(&str, &str); 3] = [
    (
        "conversation.yaml",
        include_str!("scenarios/conversation.yaml"),
    ),
    ("control.yaml", include_str!("scenarios/control.yaml")),
    ("tools.yaml", include_str!("scenarios/tools.yaml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    #[serde(default = "usual_apis")]
    pub apis: Vec<Api>,
    #[serde(default)]
    pub files: BTreeMap<String, Content>,
    /// Any that all three programs have.
    #[serde(default)]
    pub flags: Vec<String>,
    pub thinking: Option<String>,
    pub window: Option<u64>,
    #[serde(default)]
    pub model: Script,
    pub steps: Vec<Step>,
    /// The outcome of each turn. It keeps paths that fail alike from passing.
    pub expect: Vec<Outcome>,
}

pub fn usual_apis() -> Vec<Api> {
    vec![Api::Chat, Api::Messages]
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, {text, repeat} or {base64}")]
pub enum Content {
    Text(String),
    Repeated { text: String, repeat: usize },
    Binary { base64: String },
}

impl Content {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Text(text) => text.clone().into(),
            Self::Repeated { text, repeat } => text.repeat(*repeat).into(),
            Self::Binary { base64 } => {
                base64::Engine::decode(&base64::prelude::BASE64_STANDARD, base64)?
            }
        })
    }
}

/// A prompt and what to do during its turn; or, with no prompt, what to do while idle.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub prompt: Option<Content>,
    /// The event that sets off `do`: a name from the trace, or `text` or `output` for a delta.
    /// With none, `do` goes in the same write as the prompt.
    pub when: Option<String>,
    pub r#do: Vec<Action>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Abort,
    Shutdown,
    Steer(String),
    /// Makes a file, for which a command may be waiting.
    Touch(String),
    /// Ends the process, and starts another on the same history.
    Restart,
}

/// The scenarios in these files, or with none, the built-in ones.
pub fn load(files: &[PathBuf]) -> Result<Vec<Scenario>> {
    let built_in = BUILT_IN
        .iter()
        .filter(|_| files.is_empty())
        .map(|(name, text)| document::parse_yaml(text, name));
    let lists = built_in
        .chain(files.iter().map(|file| document::read_yaml(file)))
        .collect::<Result<Vec<Vec<Scenario>>>>()?;
    let scenarios: Vec<Scenario> = lists.into_iter().flatten().collect();
    for scenario in &scenarios {
        crate::common::files::check_name(&scenario.name)?;
        ensure!(
            !scenario.apis.is_empty() && !scenario.apis.contains(&Api::Other),
            "{}: the APIs are chat, messages and responses",
            scenario.name
        );
    }
    Ok(scenarios)
}

impl Scenario {
    pub(super) fn check(&self, side: &Value) -> Judgement {
        let outcomes: Vec<_> = items(&side["events"])
            .filter_map(|event| event.get("outcome"))
            .collect();
        allowed::judge(
            json!({"expect": self.expect}),
            json!({"expect": outcomes}),
            Vec::new(),
        )
    }
}
