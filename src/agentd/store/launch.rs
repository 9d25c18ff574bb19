//! The command that an `agent.md` stands for.
//!
//! Our own runner reads the file itself, so a change of its settings leaves the command as it is.
//! Any other runner gets them as flags, and must be replaced when they change.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::spec::Spec;
use crate::common::{files, text};
use crate::runner;
use crate::settings::Settings;

const CHECK_PATIENCE: Duration = Duration::from_secs(20);

#[derive(PartialEq)]
pub struct Launch {
    program: PathBuf,
    arguments: Vec<String>,
    cwd: PathBuf,
    is_own_runner: bool,
}

impl Launch {
    pub fn of(spec: &Spec) -> Result<Self> {
        let words = shlex::split(&spec.runner()).unwrap_or_default();
        let Some((program, arguments)) = words.split_first() else {
            bail!("the runner {:?} is not a command", spec.runner())
        };
        let cwd = spec.cwd();
        ensure!(
            cwd.is_dir(),
            "the working folder {} does not exist; `agentd set NAME cwd=DIR` changes it",
            cwd.display()
        );

        let is_own_runner = runs_own_runner(&words);
        let mut arguments = arguments.to_vec();
        if is_own_runner {
            arguments.extend(["--settings".into(), spec.path().display().to_string()]);
        } else {
            arguments.extend(spec.settings.to_flags::<Settings>());
            if !text::is_blank(spec.instructions()) {
                arguments.extend(["--append-system-prompt".into(), spec.instructions().into()]);
            }
        }
        Ok(Self { program: files::sibling_program(program), arguments, cwd, is_own_runner })
    }

    /// The caller adds the trace and `--driven`.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("PWD", &self.cwd).current_dir(&self.cwd);
        command
    }

    /// Asks the runner whether it would start, in this process's environment. Only our own can be
    /// asked.
    pub async fn check(&self) -> Result<()> {
        if !self.is_own_runner {
            return Ok(());
        }
        let mut command = tokio::process::Command::from(self.command());
        command.args(["--driven", "--dry-run"]).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(CHECK_PATIENCE, command.output())
            .await
            .context("the runner took too long to check its settings")?
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        let said = text::decode(output.stderr);
        let cause = said.trim().trim_start_matches("agent: ");
        ensure!(output.status.success(), "{}", text::tail(cause, 2000));
        Ok(())
    }
}

/// Whether the command is `agent`, perhaps behind `env` and its assignments.
fn runs_own_runner(words: &[String]) -> bool {
    let is_program =
        |word: &str, name| Path::new(word).file_name().is_some_and(|file| file == name);
    let mut rest = words.iter().skip_while(|word| is_program(word, "env") || word.contains('='));
    rest.next().is_some_and(|word| is_program(word, runner::NAME))
}
