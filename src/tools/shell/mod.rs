//! Runs commands in bash, with no stdin and no terminal.
//!
//! A run returns when its shell exits. Jobs that it left in the background go on until the
//! [`Shell`] is dropped or this process ends, however it ends.

mod capture;
pub mod helper;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::sandbox::Sandbox;
use crate::common::secrets::Secrets;
use crate::sys::process::{self, Pid};
use crate::sys::sessions::Sessions;
use crate::sys::signals::Signal;
use capture::Capture;
pub use capture::Captured;

/// How the file with the whole of a long output is named.
pub const SPILL_PREFIX: &str = "agent-bash-";
/// What stands in a result for an empty output, and before a status other than 0.
pub const NO_OUTPUT: &str = "(no output)";
pub const EXITED_WITH: &str = "Command exited with code ";
/// NixOS has it only on PATH.
const BASH: &str = "/bin/bash";
/// Between SIGTERM and SIGKILL, on a timeout.
const GRACE: Duration = Duration::from_secs(2);
/// How long to go on reading after the shell has exited, if something still holds its output.
const DRAIN: Duration = Duration::from_millis(150);
/// Tidying up after a command waits this long, so that the next request goes out first.
const TIDY_DELAY: Duration = Duration::from_millis(50);
/// Output past this is not streamed, as a slow listener would have to buffer it.
const MAX_STREAMED: usize = 1 << 20;
const READ_BUFFER: usize = 32 << 10;
/// Files of output older than this many are deleted, or weeks of work would fill the disk.
const KEPT_SPILLS: usize = 16;
/// Linux refuses an argument of 128 KiB.
const MAX_ARGUMENT: usize = 100 << 10;
const NON_INTERACTIVE: [(&str, &str); 6] = [
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

/// What the user has set for every command.
#[derive(Default)]
pub struct ShellSetup {
    /// In place of bash.
    pub program: Option<PathBuf>,
    /// Lines that run before each command, in its shell.
    pub prefix: Option<String>,
    pub variables: Vec<(String, String)>,
}

pub struct Invocation<'a> {
    pub script: &'a str,
    pub setup: &'a ShellSetup,
    pub cwd: &'a Path,
    pub secrets: &'a Secrets,
    pub sandbox: Option<&'a Sandbox>,
    pub limit: Option<Duration>,
    pub cancel: &'a CancellationToken,
    pub on_output: &'a dyn Fn(&str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum CommandEnd {
    /// Death by a signal reads as 128 plus its number, as in a shell.
    Exited(i32),
    TimedOut(Duration),
    Cancelled,
}

/// Its clones share their background jobs.
#[derive(Clone, Default)]
pub struct Shell(Rc<RefCell<Leftovers>>);

/// What commands leave behind them.
#[derive(Default)]
struct Leftovers {
    sessions: Sessions,
    spills: VecDeque<PathBuf>,
}

impl Shell {
    pub async fn run(&self, invocation: Invocation<'_>) -> io::Result<(CommandEnd, Captured)> {
        let (reader, writer) = io::pipe()?;
        let mut output = pipe::Receiver::from_owned_fd(reader.into())?;
        let (mut command, _script_file) = bash_command(&invocation)?;
        if let Some(sandbox) = invocation.sandbox {
            sandbox
                .confine(&mut command)
                .map_err(|error| io::Error::other(format!("{error:#}")))?;
        }
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let leader = self.0.borrow_mut().sessions.spawn(command)?;

        let mut capture = Capture::default();
        let collect_for_ever = async {
            collect(&mut output, &mut capture, &invocation).await;
            std::future::pending().await
        };
        let end = tokio::select! {
            biased;
            end = wait(leader, &invocation) => end,
            never = collect_for_ever => never,
        };
        if timeout(DRAIN, collect(&mut output, &mut capture, &invocation))
            .await
            .is_err()
        {
            // With no reader, a background job would die of SIGPIPE.
            tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        }

        let last_piece = capture.flush();
        stream(&last_piece, &capture, &invocation);
        let captured = capture.finish();
        self.tidy_after(leader, &captured);
        Ok((end?, captured))
    }

    fn tidy_after(&self, leader: Pid, captured: &Captured) {
        let mut leftovers = self.0.borrow_mut();
        leftovers.sessions.finish(leader);
        leftovers.spills.extend(captured.spill.clone());
        if leftovers.spills.len() > KEPT_SPILLS
            && let Some(oldest) = leftovers.spills.pop_front()
        {
            let _ = std::fs::remove_file(oldest);
        }
        let shell = Rc::downgrade(&self.0);
        tokio::task::spawn_local(async move {
            tokio::time::sleep(TIDY_DELAY).await;
            if let Some(leftovers) = shell.upgrade() {
                leftovers.borrow_mut().sessions.forget_empty();
            }
        });
    }
}

pub fn bash_program() -> &'static str {
    if Path::new(BASH).exists() {
        BASH
    } else {
        "bash"
    }
}

/// A long script goes in a file, which must be kept while the command runs.
fn bash_command(invocation: &Invocation) -> io::Result<(Command, Option<NamedTempFile>)> {
    let ShellSetup {
        program,
        prefix,
        variables,
    } = invocation.setup;
    let mut command = Command::new(program.as_deref().unwrap_or(bash_program().as_ref()));
    command.current_dir(invocation.cwd).envs(NON_INTERACTIVE);
    invocation.secrets.hide_from(&mut command);
    command.envs(variables.iter().cloned());
    let script = match prefix {
        Some(prefix) => format!("{prefix}\n{}", invocation.script),
        None => invocation.script.into(),
    };
    if script.len() <= MAX_ARGUMENT {
        // A wrapper that stands in for a shell expects the script as its second argument.
        let end_of_options = script.starts_with(['-', '+']).then_some("--");
        command.arg("-c").args(end_of_options).arg(script);
        return Ok((command, None));
    }
    let file = NamedTempFile::new()?;
    std::fs::write(&file, script)?;
    command.arg(file.path());
    Ok((command, Some(file)))
}

/// Reads until the output ends. Dropping this future loses nothing.
async fn collect(output: &mut pipe::Receiver, capture: &mut Capture, invocation: &Invocation<'_>) {
    let mut buffer = Vec::with_capacity(READ_BUFFER);
    while output
        .read_buf(&mut buffer)
        .await
        .is_ok_and(|count| count > 0)
    {
        let piece = capture.push(invocation.secrets, &buffer);
        stream(&piece, capture, invocation);
        buffer.clear();
    }
}

fn stream(piece: &str, capture: &Capture, invocation: &Invocation) {
    if !piece.is_empty() && capture.bytes() <= MAX_STREAMED {
        (invocation.on_output)(piece);
    }
}

/// Waits for the shell. On a timeout, a cancel or an error, it ends the whole session.
async fn wait(leader: Pid, invocation: &Invocation<'_>) -> io::Result<CommandEnd> {
    let limit = invocation.limit.unwrap_or(Duration::MAX);
    let cancel = invocation.cancel;
    let end = match cancel
        .run_until_cancelled(timeout(limit, process::exit_code(leader)))
        .await
    {
        Some(Ok(Ok(code))) => return Ok(CommandEnd::Exited(code)),
        Some(Ok(Err(error))) => Err(error),
        Some(Err(_elapsed)) => {
            process::signal_session(leader, Signal::SIGTERM);
            cancel
                .run_until_cancelled(timeout(GRACE, process::exit_code(leader)))
                .await;
            Ok(CommandEnd::TimedOut(limit))
        }
        None => Ok(CommandEnd::Cancelled),
    };
    process::kill_sessions(&[leader].into());
    process::exit_code(leader).await?;
    end
}
