//! What a one-shot run is asked to do: a Markdown script, or a literal prompt.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::common::document::Document;
use crate::program::is_flag;
use crate::provider::Thinking;
use crate::sys::stdio::note;

const KEYS: [&str; 8] = [
    "provider",
    "model",
    "thinking",
    "max_iterations",
    "max_cost_cents",
    "timeout",
    "tools",
    "system_prompt",
];

#[derive(Default, Deserialize)]
pub struct FrontMatter {
    pub provider: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    pub max_iterations: Option<u64>,
    pub max_cost_cents: Option<f64>,
    pub timeout: Option<String>,
    pub tools: Option<Names>,
    pub system_prompt: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of names")]
pub enum Names {
    Listed(Vec<String>),
    Joined(String),
}

impl Names {
    pub fn joined(&self) -> String {
        match self {
            Self::Listed(names) => names.join(","),
            Self::Joined(names) => names.clone(),
        }
    }
}

#[derive(Default)]
pub struct Script {
    pub front: FrontMatter,
    /// Where paths in the front matter start from.
    pub folder: PathBuf,
    pub prompt: String,
}

impl Script {
    pub fn load(task: &str, args: &[String]) -> Result<Self> {
        let path = Path::new(task);
        let mut script = if path.exists() && !path.is_dir() {
            let document = Document::read(path)?;
            for key in document.other_keys(&KEYS)? {
                note(format_args!("agent: {task}: ignoring the front matter key {key:?}"));
            }
            // A script is often run through a link on PATH.
            let folder =
                crate::common::files::parent(&path.canonicalize().unwrap_or(path.into())).into();
            Self { front: document.front_matter()?, folder, prompt: document.body.trim().into() }
        } else if looks_like_path(task) {
            bail!("{task}: no such script. To send it as a prompt, pipe it to `agent --text`");
        } else if let Some(flag) = args.iter().find(|arg| is_flag(arg)) {
            bail!(
                "unexpected argument {flag}; options go before the prompt, and `agent --help` lists them"
            );
        } else {
            Self { prompt: task.into(), ..Self::default() }
        };
        if !args.is_empty() {
            script.prompt = format!("{}\n\n{}", script.prompt, args.join(" "));
        }
        Ok(script)
    }
}

pub fn looks_like_path(text: &str) -> bool {
    let is_document =
        [".md", ".txt"].iter().any(|extension| text.to_lowercase().ends_with(extension));
    if text.contains(char::is_whitespace) {
        is_document && text.starts_with(['.', '/', '~']) && !text.contains('\n')
    } else {
        (is_document || text.contains('/')) && !text.contains(':')
    }
}
