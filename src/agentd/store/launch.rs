//! The command that an `agent.md` stands for.
//!
//! Our own runner reads its settings from a file, so a change of them leaves the command as it is.
//! That file is a copy which has passed a [`Check`], so a bad or half-written `agent.md` never
//! reaches a runner. Any other runner gets flags, and must be replaced when they change.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::check::{Check, Depth};
use super::folder::Folder;
use super::spec::Spec;
use crate::common::{files, text};
use crate::driver::Driver;
use crate::runner;
use crate::settings::Settings;

pub struct Launch {
    pub command_line: CommandLine,
    /// The text of the settings file, for our own runner.
    pub(super) settings: Option<String>,
    pub gates: Gates,
}

/// The settings that only a start of the MCP servers can check.
#[derive(Clone)]
pub struct Gates {
    pub ask: Option<Value>,
    pub mcp: Option<Value>,
}

#[derive(Clone, PartialEq)]
pub struct CommandLine {
    /// The words of the `runner` setting.
    pub runner: Vec<String>,
    /// The settings, for a runner that is not our own.
    pub flags: Vec<String>,
    cwd: PathBuf,
}

impl Launch {
    pub fn of(spec: &Spec) -> Result<Self> {
        let runner = shlex::split(&spec.runner()).unwrap_or_default();
        ensure!(
            !runner.is_empty(),
            "the runner {:?} is not a command",
            spec.runner()
        );
        // compat: begin
        #[cfg(feature = "compat")]
        crate::compat::slips::ensure_is_not_pi(&runner[0])?;
        // compat: end
        let cwd = spec.cwd()?;
        ensure!(
            cwd.is_dir(),
            "the working folder {} does not exist; `agentd set NAME cwd=DIR` changes it",
            cwd.display()
        );

        let mut flags = Vec::new();
        let mut settings = None;
        if runs_own_runner(&runner) {
            settings = Some(spec.settings.to_document(spec.instructions()));
        } else {
            flags = spec.settings.to_flags::<Settings>();
            if !text::is_blank(spec.instructions()) {
                flags.extend(["--append-system-prompt".into(), spec.instructions().into()]);
            }
        }
        Ok(Self {
            command_line: CommandLine { runner, flags, cwd },
            settings,
            gates: Gates {
                ask: spec.get("ask"),
                mcp: spec.get("mcp"),
            },
        })
    }

    pub fn is_own_runner(&self) -> bool {
        self.settings.is_some()
    }

    /// Without the settings file and the trace.
    pub fn bare_command(&self) -> Command {
        let CommandLine { runner, flags, cwd } = &self.command_line;
        let mut command = Command::new(files::sibling_program(&runner[0]));
        command
            .args(&runner[1..])
            .args(flags)
            .env("PWD", cwd)
            .current_dir(cwd);
        command
    }

    /// The caller has called [`Launch::publish_settings`].
    pub fn command(&self, folder: &Folder) -> Command {
        let mut command = self.bare_command();
        if self.is_own_runner() {
            command
                .args(["--deltas", "--settings"])
                .arg(folder.checked_settings());
        }
        command
            .arg("--trace")
            .arg(folder.trace())
            .env(runner::SUPERVISED_TRACE, folder.trace());
        command
    }

    /// From now on, a runner's next turn has these settings.
    pub fn publish_settings(&self, folder: &Folder) -> Result<()> {
        let path = folder.checked_settings();
        match &self.settings {
            Some(text) if !std::fs::read(&path).is_ok_and(|old| old == text.as_bytes()) => {
                files::save(&path, text.as_bytes())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn ensure_program_exists(&self) -> Result<()> {
        let CommandLine { runner, cwd, .. } = &self.command_line;
        let program = files::sibling_program(&runner[0]);
        ensure!(
            files::finds_program(&program, cwd, None),
            "cannot run {}: there is no such program, or it is not executable",
            runner[0]
        );
        Ok(())
    }

    /// A check that any runner can sit: it is started on a scratch trace, and stopped again.
    pub async fn rehearse(&self, folder: &Folder) -> Result<()> {
        if self.is_own_runner() {
            return Check::start(self, Depth::Servers)?.verdict.await;
        }
        // A runner in a sandbox may be able to write nowhere else.
        let trace = tempfile::NamedTempFile::new_in(&folder.path)?;
        let mut command = self.bare_command();
        command
            .arg("--trace")
            .arg(trace.path())
            .stderr(Stdio::inherit());
        let (driver, _) = Driver::start(command).await?;
        driver.stop().await?;
        if trace.as_file().metadata()?.len() == 0 {
            bail!(NO_TRACE);
        }
        Ok(())
    }
}

pub const NO_TRACE: &str = "the runner did not write to the trace, so its answers would be lost; \
    if it runs in a sandbox, let it write to the agent's folder";

/// Whether the command is `agent`, perhaps behind `env` and its assignments.
fn runs_own_runner(words: &[String]) -> bool {
    let is_program =
        |word: &str, name| Path::new(word).file_name().is_some_and(|file| file == name);
    let mut rest = words
        .iter()
        .skip_while(|word| is_program(word, "env") || word.contains('='));
    rest.next()
        .is_some_and(|word| is_program(word, runner::NAME))
}
