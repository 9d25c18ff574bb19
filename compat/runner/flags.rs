//! The flags that `pi-runner` and `pi-host` share.

use std::path::PathBuf;

use anyhow::Result;

use super::probe;
use crate::common::files;

#[derive(clap::Args)]
pub struct PiFlags {
    /// As pi names it
    #[arg(long)]
    pub provider: Option<String>,
    /// As pi names it
    #[arg(long)]
    pub model: Option<String>,
    #[arg(long)]
    pub thinking: Option<String>,
    #[arg(long)]
    pub tools: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub append_system_prompt: Vec<String>,
    /// Model calls in one turn; by default there is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_iter: u64,
    /// Record here, and continue the history that the file holds
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// The same, in runs/ID under the state folder
    #[arg(long, value_name = "ID", conflicts_with = "trace")]
    pub run_id: Option<String>,
    #[arg(long)]
    pub deltas: bool,
    #[arg(long)]
    pub driven: bool,
    #[arg(long, hide = true, value_parser = probe::Probe::parse)]
    pub probe: Option<probe::Probe>,
}

impl PiFlags {
    pub fn run_id_and_trace(&self) -> Result<(String, PathBuf)> {
        let run_id = self.run_id.clone().unwrap_or_else(files::new_run_id);
        let trace = match &self.trace {
            Some(path) => std::path::absolute(path)?,
            None => files::trace_for_run(&run_id)?,
        };
        Ok((run_id, trace))
    }

    /// The same choices in pi's own flags.
    pub fn for_pi(&self) -> Vec<String> {
        let tools = match self.tools.as_deref() {
            Some("none") => None,
            Some("all") => Some(crate::tools::all_names().join(",")),
            other => other.map(String::from),
        };
        let valued = [
            ("--provider", &self.provider),
            ("--model", &self.model),
            ("--thinking", &self.thinking),
            ("--tools", &tools),
            ("--system-prompt", &self.system_prompt),
        ];
        let mut words = Vec::new();
        for (flag, value) in valued {
            if let Some(value) = value {
                words.extend([flag.to_owned(), value.clone()]);
            }
        }
        for text in &self.append_system_prompt {
            words.extend(["--append-system-prompt".to_owned(), text.clone()]);
        }
        if self.tools.as_deref() == Some("none") {
            words.push("--no-tools".into());
        }
        words
    }
}
