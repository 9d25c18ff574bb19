//! Holds a runner from outside: spawns it, writes frames, sends signals and reads events.
//!
//! A signal names no turn and is not ordered with the pipe. Three rules here make it hit the right
//! one: nothing is sent before `session_start`; one prompt is in flight at a time; and a signal is
//! held until that prompt's `agent_start`. The runner does its part by dropping stale ones, so a
//! cancel can safely be sent early as well. One that asks a [question](Driver::question) gets each
//! signal at once, as its `agent_start` may wait for the answer.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::common::frames::{self, MAX_PROMPT};
use crate::sys::pipes::Pipes;
use crate::sys::process::{self, Pid};
use crate::sys::signals::Signal;
use crate::trace::{Event, Kind, Suspension};

pub const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a runner may go on printing once it is asked to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Phase {
    Idle,
    /// The prompt is on its way, and these signals await its turn.
    Sent(Vec<Signal>),
    Running,
}

pub struct Driver {
    pipes: Pipes,
    phase: Phase,
    /// A second SIGTERM would cancel the turn.
    is_terminating: bool,
    question: Option<Box<Suspension>>,
}

/// An event, with the line that it came in.
pub type Printed = (Event, Vec<u8>);

/// Checks a prompt, and makes it safe to frame.
pub fn frameable(prompt: String) -> Result<String> {
    let prompt = if prompt.contains('\0') {
        prompt.replace('\0', "\u{2400}")
    } else {
        prompt
    };
    ensure!(
        !crate::common::text::is_blank(prompt.strip_prefix('\u{feff}').unwrap_or(&prompt)),
        "the prompt is empty"
    );
    ensure!(prompt.len() <= MAX_PROMPT, frames::too_long("the prompt"));
    Ok(prompt)
}

impl Driver {
    /// Returns once the runner is ready, with its `session_start`.
    pub async fn start(mut command: Command) -> Result<(Self, Printed)> {
        process::detach(&mut command);
        Self::spawn(command)?.ready().await
    }

    /// For our own `agent`, which sets up its signals itself. That spares us a fork.
    pub fn spawn_own(mut command: Command) -> Result<Self> {
        command.process_group(0);
        Self::spawn(command)
    }

    fn spawn(mut command: Command) -> Result<Self> {
        command.arg("--driven");
        Ok(Self {
            pipes: Pipes::spawn(command)?,
            phase: Phase::Idle,
            is_terminating: false,
            question: None,
        })
    }

    /// Waits for the `session_start` of one that has just been spawned.
    pub async fn ready(mut self) -> Result<(Self, Printed)> {
        match tokio::time::timeout(START_TIMEOUT, self.next()).await {
            Ok(Some(
                first @ (
                    Event {
                        kind: Kind::SessionStart(_),
                        ..
                    },
                    _,
                ),
            )) => {
                if matches!(&first.0.kind, Kind::SessionStart(start) if start.continues_turn) {
                    self.phase = Phase::Running;
                }
                Ok((self, first))
            }
            Ok(None) => bail!("the runner did not start ({})", self.wait().await?),
            _ => {
                self.pipes.signal(Signal::SIGKILL);
                self.wait().await?;
                bail!("the runner did not begin with a session_start event")
            }
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.pipes.pid()
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    /// What the runner asks of a person without recording it, until it prints a `gate` likewise.
    pub fn question(&self) -> Option<&Suspension> {
        self.question.as_deref()
    }

    /// Starts a turn. The runner must be idle, and the prompt [`frameable`].
    pub fn prompt(&mut self, prompt: String) {
        assert!(self.is_idle(), "one prompt is in flight at a time");
        let mut frame = prompt.into_bytes();
        frame.push(0);
        self.pipes.send(frame);
        self.phase = Phase::Sent(Vec::new());
    }

    pub fn cancel(&mut self) {
        // A runner that is stuck before its `agent_start` must hear of it too.
        if matches!(self.phase, Phase::Sent(_)) {
            self.pipes.signal(Signal::SIGINT);
        }
        self.signal(Signal::SIGINT);
    }

    /// Ends the turn once the running tools finish.
    pub fn ask_to_yield(&mut self) {
        self.signal(Signal::SIGUSR1);
    }

    /// Lets the turn finish, and ends the runner.
    pub fn terminate(&mut self) {
        if !self.is_terminating {
            self.is_terminating = true;
            self.signal(Signal::SIGTERM);
        }
    }

    /// Ends the wait of a suspended turn. Only a runner that has suspended one knows this signal.
    pub fn ask_to_look_again(&mut self) {
        self.signal(Signal::SIGUSR2);
    }

    /// Cancels a turn that works, leaves one that waits, and ends the runner.
    pub fn hang_up(&mut self) {
        self.signal(Signal::SIGHUP);
    }

    /// Ends an idle runner as the end of its input does.
    pub fn close(&mut self) {
        self.pipes.close_stdin();
    }

    pub fn kill(&mut self) {
        self.pipes.signal(Signal::SIGKILL);
    }

    fn signal(&mut self, signal: Signal) {
        match &mut self.phase {
            Phase::Sent(held) if self.question.is_none() => held.push(signal),
            _ => self.pipes.signal(signal),
        }
    }

    fn send_held_signals(&mut self) {
        if let Phase::Sent(held) = &mut self.phase {
            for signal in held.drain(..) {
                self.pipes.signal(signal);
            }
        }
    }

    /// `None` when the runner is gone. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Printed> {
        loop {
            let line = self.pipes.next_line().await?;
            // A wrapper script may print lines of its own.
            let Ok(event) = Event::parse(&line) else {
                continue;
            };
            match (&event.kind, &self.phase) {
                (Kind::AgentStart(_), Phase::Sent(_)) => {
                    self.send_held_signals();
                    self.phase = Phase::Running;
                }
                (Kind::Suspension(question), _) if event.seq.is_none() => {
                    self.question = Some(Box::new(question.clone()));
                    self.send_held_signals();
                }
                (Kind::Gate(_), _) if event.seq.is_none() => self.question = None,
                // In any other phase, a result closes a turn that an earlier runner left open.
                (Kind::Result(_), Phase::Running) => self.phase = Phase::Idle,
                _ => {}
            }
            return Some((event, line));
        }
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.pipes.wait().await
    }

    /// Ends the runner, and discards what it still prints.
    pub async fn stop(mut self) -> Result<ExitStatus> {
        self.terminate();
        let drain = async { while self.next().await.is_some() {} };
        let _ = tokio::time::timeout(STOP_TIMEOUT, drain).await;
        self.wait().await
    }
}
