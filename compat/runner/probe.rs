//! For the check before a cutover, a runner has pi write down its first request in place of sending it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::compat::node;

#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    pub file: PathBuf,
    /// Whether pi runs without the user's extensions. Only then is the request safe to catch on the wire.
    pub is_alone: bool,
}

impl Probe {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Adds the flags of `PI_COMMAND` too.
    pub fn add_to(&self, pi: &mut Command, own_flags: &[String]) -> Result<()> {
        pi.args(node::flags_for(&["probe.ts"])?);
        pi.env("OMNI_AGENT_PROBE_FILE", &self.file);
        if !self.is_alone {
            pi.args(own_flags);
            return Ok(());
        }
        pi.env("OMNI_AGENT_PROBE_AT", "wire").arg("--no-extensions");
        let mut words = own_flags.iter();
        while let Some(word) = words.next() {
            if word == "-e" || word == "--extension" {
                words.next();
            } else {
                pi.arg(word);
            }
        }
        Ok(())
    }
}
