//! Asks our own runner, in a dry run, whether it would take some settings.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::launch::Launch;
use crate::common::text;
use crate::driver::START_TIMEOUT;
use crate::sys::memory;
use crate::sys::process::{self, Pid};

const MOST_QUOTED_BYTES: usize = 2000;

/// Each includes those before it. The last two may start the MCP servers, which takes time.
pub enum Depth {
    Settings,
    Ask,
    Servers,
}

/// Dropping it ends the dry run.
pub struct Check {
    pub pid: Option<Pid>,
    pub verdict: BoxFuture<'static, Result<()>>,
}

impl Check {
    /// In this process's environment. Of another runner, this finds only whether it is there.
    pub fn start(launch: &Launch, depth: Depth) -> Result<Self> {
        let Some(settings) = &launch.settings else {
            launch.ensure_program_exists()?;
            return Ok(Self {
                pid: None,
                verdict: async { Ok(()) }.boxed(),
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
        let ending = tokio::time::timeout(START_TIMEOUT, child.wait_with_output());
        let verdict = async move {
            let output = ending
                .await
                .context("the runner took too long to check its settings")??;
            verdict_in(output)
        };
        Ok(Self {
            pid,
            verdict: verdict.boxed(),
        })
    }
}

fn verdict_in(output: Output) -> Result<()> {
    let said = text::decode(output.stderr);
    let cause = text::tail(said.trim().trim_start_matches("agent: "), MOST_QUOTED_BYTES);
    ensure!(output.status.success(), "{cause}");
    Ok(())
}
