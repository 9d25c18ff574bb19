//! Asks our own runner, in a dry run, whether it would take some settings.

use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::launch::Launch;
use crate::common::text;
use crate::sys::memory;
use crate::sys::process::{self, Pid};

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_QUOTED_BYTES: usize = 2000;

/// Each includes those before it. The last two may start the MCP servers, which takes time.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Settings,
    Ask,
    Servers,
}

pub enum Finding {
    Sound,
    /// With the cause. That server may only refuse to run twice.
    ServerFailed(String),
}

/// Dropping it ends the dry run.
pub struct Check {
    pub pid: Option<Pid>,
    pub finding: BoxFuture<'static, Result<Finding>>,
}

impl Check {
    /// In this process's environment. Of another runner, this finds only whether it is there.
    pub fn start(launch: &Launch, depth: Depth) -> Result<Self> {
        let Some(settings) = &launch.settings else {
            launch.ensure_program_exists()?;
            return Ok(Self {
                pid: None,
                finding: async { Ok(Finding::Sound) }.boxed(),
            });
        };
        let flag = match depth {
            Depth::Settings => None,
            Depth::Ask => Some("--check-ask"),
            Depth::Servers => Some("--check-servers"),
        };
        let child = tokio::process::Command::from(launch.bare_command())
            .args(["--settings", "/dev/stdin", "--dry-run"])
            .args(flag)
            .stdin(memory::file_with(settings.as_bytes())?)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", launch.command_line.runner[0]))?;
        let pid = process::pid_of(&child);
        let ending = tokio::time::timeout(PATIENCE, child.wait_with_output());
        let finding = async move {
            let output = ending
                .await
                .context("the runner took too long to check its settings")??;
            finding_in(output, depth)
        };
        Ok(Self {
            pid,
            finding: finding.boxed(),
        })
    }
}

fn finding_in(output: Output, depth: Depth) -> Result<Finding> {
    let said = text::decode(output.stderr);
    let cause = text::tail(said.trim().trim_start_matches("agent: "), MOST_QUOTED_BYTES);
    match output.status.code() {
        Some(0) => Ok(Finding::Sound),
        Some(1) if depth == Depth::Servers => Ok(Finding::ServerFailed(cause.into())),
        _ => bail!("{cause}"),
    }
}
