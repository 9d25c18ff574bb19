//! Runs `agentd mock-model` as a child, for harnesses and tests.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::received::Received;
use crate::common::jsonl::{Backward, Forward};
use crate::sys::process::Tether;

const LOG: &str = "requests.jsonl";

pub struct MockModel {
    pub base_url: String,
    folder: TempDir,
    child: Child,
    _tether: Tether,
}

impl MockModel {
    pub fn start(agentd: &Path, script: &impl serde::Serialize, flags: &[&str]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(
            folder.path().join("script.json"),
            crate::common::json::line(script),
        )?;
        let mut command = Command::new(agentd);
        command
            .args(["mock-model", "script.json", "--log", LOG])
            .args(flags)
            .current_dir(&folder);
        let tether = Tether::tie(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {}", agentd.display()))?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no stdout")?).read_line(&mut line)?;
        let model = Self {
            base_url: line.trim().into(),
            folder,
            child,
            _tether: tether,
        };
        ensure!(!line.is_empty(), "the scripted model did not start");
        Ok(model)
    }

    /// Each request so far, with its `url`, `port`, `headers` and `body`.
    pub fn requests(&self) -> Result<Vec<Value>> {
        let mut lines = Forward::open(&self.folder.path().join(LOG), 0)?;
        std::iter::from_fn(|| {
            Some(
                lines
                    .next_line()
                    .transpose()?
                    .and_then(|line| line.parse(crate::common::json::parse)),
            )
        })
        .collect()
    }

    pub fn last_request(&self) -> Result<Option<Value>> {
        let mut lines = Backward::open(&self.folder.path().join(LOG), None)?;
        let last = lines.next_line()?;
        last.map(|line| line.parse(crate::common::json::parse))
            .transpose()
    }

    pub fn last_received(&self) -> Result<Option<Received>> {
        Ok(self
            .last_request()?
            .map(|request| Received::read(&request["body"])))
    }

    pub fn received(&self) -> Result<Vec<Received>> {
        Ok(self
            .requests()?
            .iter()
            .map(|request| Received::read(&request["body"]))
            .collect())
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
