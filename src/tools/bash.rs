//! `bash`: one command in a fresh shell, with no stdin and no terminal.
//!
//! A call returns when its shell exits. Jobs that it left in the background go on until this
//! process ends, however it ends.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::arguments::{Arguments, Type, optional, required};
use super::output::Ran;
use super::tail::{Kept, Tail};
use super::{Action, Tool};
use crate::common::secrets::Secrets;
use crate::sys::process::{self, Pid, Tether};
use crate::sys::signals::Signal;
use crate::sys::sweeper::Sweeper;

/// NixOS has it only on PATH.
const BASH: &str = "/bin/bash";
/// Between SIGTERM and SIGKILL, on a timeout.
const GRACE: Duration = Duration::from_secs(2);
/// How long to go on reading after the shell has exited, if something still holds its output.
const DRAIN: Duration = Duration::from_millis(150);
/// Output past this is not streamed, as a slow listener would have to buffer it.
const MAX_STREAMED: usize = 1 << 20;
/// Files of output older than this many are deleted, or weeks of work would fill the disk.
const KEPT_SPILLS: usize = 16;
/// Linux refuses an argument of 128 KiB.
const MAX_ARGUMENT: usize = 100 << 10;
const NOBODY_IS_THERE: [(&str, &str); 6] = [
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

pub static TOOL: Tool = Tool {
    name: "bash",
    alias: "run_bash",
    description: "Run a command with bash in the working folder, and return stdout and stderr together. There is no stdin and no terminal. Past 2000 lines or 50 KB you get the end, and the path of a file with the rest. Start a server with & so that the call returns.",
    parameters: &[
        required("command", Type::Text, "The command"),
        optional("timeout", Type::Number, "Seconds after which the command is killed"),
    ],
    action: Action::Shell,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// Death by a signal reads as 128 plus its number, as in a shell.
    Code(i32),
    TimedOut(Duration),
    Cancelled,
}

pub struct Shell {
    cwd: PathBuf,
    secrets: Secrets,
    leftovers: RefCell<Leftovers>,
}

/// What commands leave behind them.
#[derive(Default)]
struct Leftovers {
    sessions: Vec<(Pid, Tether)>,
    sweeper: Option<Sweeper>,
    spills: VecDeque<PathBuf>,
}

impl Leftovers {
    /// Starts the command in a session that cannot outlive this process.
    fn spawn(&mut self, mut command: Command) -> io::Result<(Child, Pid)> {
        self.sweeper.take_if(|sweeper| !sweeper.is_alive());
        let sweeper = self.sweeper.take().map_or_else(Sweeper::start, Ok)?;
        let sweeper = self.sweeper.insert(sweeper);
        let tether = Tether::tie(&mut command)?;
        sweeper.enrol(&mut command)?;
        let child = tokio::process::Command::from(command).spawn()?;
        let leader = process::pid_of(&child).ok_or(io::ErrorKind::NotFound)?;

        // This is done while the shell starts, so it costs the call nothing.
        let live = process::live_sessions();
        self.sessions.retain(|(leader, _)| live.contains(leader));
        self.sessions.push((leader, tether));
        sweeper.keep_only(self.sessions.iter().map(|(leader, _)| *leader))?;
        Ok((child, leader))
    }

    fn add_spill(&mut self, path: Option<PathBuf>) {
        self.spills.extend(path);
        if self.spills.len() > KEPT_SPILLS {
            let _ = self.spills.pop_front().map(std::fs::remove_file);
        }
    }
}

pub(super) async fn call(
    shell: &Shell,
    arguments: &Arguments,
    default_limit: Option<Duration>,
    cancel: &CancellationToken,
    on_output: &dyn Fn(&str),
) -> Ran {
    let limit =
        arguments.number("timeout").and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let ran =
        shell.run(arguments.text("command"), limit.or(default_limit), cancel, on_output).await;
    let (exit, kept) =
        ran.map_err(|error| format!("Cannot run bash in {}: {error}", shell.cwd.display()))?;
    let problem = match exit {
        Exit::Code(0) => None,
        Exit::Code(code) => Some(format!("Command exited with code {code}")),
        Exit::TimedOut(limit) => {
            Some(format!("Command timed out after {} seconds", limit.as_secs_f64()))
        }
        Exit::Cancelled => Some("Command aborted".into()),
    };
    let silence = matches!(exit, Exit::Code(_)).then_some("(no output)");
    let output = Some(&*kept.text).filter(|text| !text.is_empty()).or(silence);
    let text = [output, kept.notice.as_deref(), problem.as_deref()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n\n");
    if problem.is_some() { Err(text) } else { Ok(text.into()) }
}

impl Shell {
    pub fn new(cwd: PathBuf, secrets: Secrets) -> Self {
        Self { cwd, secrets, leftovers: RefCell::default() }
    }

    pub async fn run(
        &self,
        script: &str,
        limit: Option<Duration>,
        cancel: &CancellationToken,
        on_output: &dyn Fn(&str),
    ) -> io::Result<(Exit, Kept)> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(if Path::new(BASH).exists() { BASH } else { "bash" });
        let mut script_file = None;
        if script.len() > MAX_ARGUMENT {
            let file = script_file.insert(tempfile::NamedTempFile::new()?);
            std::fs::write(&file, script)?;
            command.arg(file.path());
        } else {
            command.args(["-c", "--", script]);
        }
        command.current_dir(&self.cwd).envs(NOBODY_IS_THERE);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        self.secrets.hide_from(&mut command);
        let (mut child, leader) = self.leftovers.borrow_mut().spawn(command)?;

        let mut output = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut tail = Tail::default();
        let mut collect = async || {
            let mut buffer = Vec::with_capacity(32 << 10);
            while output.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
                let piece = tail.push(&self.secrets, &buffer);
                if tail.bytes() <= MAX_STREAMED && !piece.is_empty() {
                    on_output(&piece);
                }
                buffer.clear();
            }
        };
        let exit = tokio::select! {
            biased;
            exit = wait(&mut child, leader, limit, cancel) => exit?,
            never = collect().then(|()| std::future::pending()) => never,
        };
        let output_ended = timeout(DRAIN, collect()).await.is_ok();

        if !output_ended {
            // With no reader, a background job would die of SIGPIPE.
            tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        }
        let streaming = tail.bytes() <= MAX_STREAMED;
        let (kept, rest) = tail.finish();
        self.leftovers.borrow_mut().add_spill(kept.spill.clone());
        if streaming && !rest.is_empty() {
            on_output(&rest);
        }
        Ok((exit, kept))
    }
}

async fn wait(
    child: &mut Child,
    leader: Pid,
    limit: Option<Duration>,
    cancel: &CancellationToken,
) -> io::Result<Exit> {
    let limit = limit.unwrap_or(Duration::MAX);
    let exit = match cancel.run_until_cancelled(timeout(limit, child.wait())).await {
        Some(Ok(status)) => {
            return status.map(|status| {
                Exit::Code(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
            });
        }
        Some(Err(_)) => {
            process::signal_session(leader, Signal::SIGTERM);
            cancel.run_until_cancelled(timeout(GRACE, child.wait())).await;
            Exit::TimedOut(limit)
        }
        None => Exit::Cancelled,
    };
    process::signal_session(leader, Signal::SIGKILL);
    child.wait().await.map(|_| exit)
}
