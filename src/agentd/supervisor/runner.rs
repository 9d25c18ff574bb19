//! The supervisor's child: how it is started, and how it is brought to an end.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::agentd::socket::Audience;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::{CommandLine, Gates, Launch, NO_TRACE};
use crate::agentd::store::report::Parked;
use crate::common::{files, text};
use crate::driver::Driver;
use crate::trace::{Event, Kind, ToolCall, follow_waiting_call};

/// How long a runner may take to exit once it has no turn to finish.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_STDERR_LOG: u64 = 4 << 20;
const MOST_QUOTED_BYTES: usize = 2000;

pub struct Runner {
    pub driver: Driver,
    pub command_line: CommandLine,
    /// The fingerprint of the `agent.md` that it runs on.
    pub accepted_spec: u64,
    pub gates: Gates,
    trace_bytes: u64,
    audience: Audience,
    /// That of its last event.
    seq: u64,
    pub started_at: Instant,
    /// One of these is set while its turn is suspended.
    pub parked: Option<Parked>,
    pub waiting_call: Option<ToolCall>,
    /// Whether it began with a turn that was waiting. It may still wait, and not have said so yet.
    pub has_resumed_turn: bool,
    /// Whether the runner that is to replace it can go on with a turn that waits.
    pub may_hand_over: bool,
    /// Whether it has been told to exit.
    pub is_retiring: bool,
    pub kill_at: Option<Instant>,
}

/// What the supervisor must know of all that a runner does.
pub enum Notice {
    Result(Box<Event>),
    /// A call has begun to wait for approval.
    Question(Box<Event>),
    ParkingChanged,
    Ended,
}

impl Runner {
    /// Returns once it is ready. In the `foreground` its stderr is ours, and otherwise the log.
    pub async fn start(
        folder: &Folder,
        launch: &Launch,
        foreground: bool,
        audience: Audience,
    ) -> Result<Self> {
        let mut command = launch.command(folder);
        let trace_bytes = || folder.trace().metadata().map_or(0, |trace| trace.len());
        let traced_before = trace_bytes();
        let log = files::open_private(&folder.stderr())?;
        if log.metadata()?.len() > MAX_STDERR_LOG {
            log.set_len(0)?;
        }
        let logged_before = log.metadata()?.len() as usize;
        if !foreground {
            command.stderr(log);
        }
        let (driver, (first, _)) = Driver::start(command)
            .await
            .map_err(|error| with_last_words(error, folder, logged_before))?;
        if trace_bytes() == traced_before {
            driver.stop().await?;
            bail!(NO_TRACE);
        }
        Ok(Self {
            has_resumed_turn: !driver.is_idle(),
            driver,
            command_line: launch.command_line.clone(),
            accepted_spec: 0,
            gates: launch.gates.clone(),
            audience,
            seq: first.seq.unwrap_or(0),
            trace_bytes: trace_bytes(),
            started_at: Instant::now(),
            parked: None,
            waiting_call: None,
            may_hand_over: false,
            is_retiring: false,
            kill_at: None,
        })
    }

    /// Dropping this future loses nothing.
    pub async fn next_notice(&mut self) -> Notice {
        while let Some((event, line)) = self.driver.next().await {
            self.seq = event.seq.unwrap_or(self.seq);
            let is_delta = matches!(event.kind, Kind::Delta(_));
            self.audience.tell(self.seq, is_delta.then_some(&line));
            let call_before = self.waiting_call.clone();
            if event.seq.is_some() {
                follow_waiting_call(&mut self.waiting_call, &event.kind);
            }
            match &event.kind {
                Kind::Result(_) => {
                    self.parked = None;
                    self.has_resumed_turn = false;
                    return Notice::Result(Box::new(event));
                }
                // The driver keeps track of a question that is not recorded.
                Kind::Suspension(_) if event.seq.is_none() => {
                    return Notice::Question(Box::new(event));
                }
                Kind::Gate(_) if event.seq.is_none() => return Notice::ParkingChanged,
                Kind::Suspension(_) if self.waiting_call.is_some() => {
                    if self.waiting_call != call_before {
                        return Notice::Question(Box::new(event));
                    }
                    // An answer may have come while it looked.
                    return Notice::ParkingChanged;
                }
                Kind::Suspension(suspension) => {
                    let until = suspension.until.unwrap_or(Timestamp::MAX);
                    self.parked = Some(Parked {
                        until,
                        reason: suspension.message.clone(),
                    });
                    return Notice::ParkingChanged;
                }
                Kind::Retry(retry) if retry.delay_ms > 0 => {
                    let delay = Duration::from_millis(retry.delay_ms);
                    let until = event.timestamp.checked_add(delay).unwrap_or(Timestamp::MAX);
                    self.parked = Some(Parked {
                        until,
                        reason: retry.error.clone(),
                    });
                    return Notice::ParkingChanged;
                }
                Kind::InferEnd(end) if end.joins_history() && self.parked.is_some() => {
                    self.parked = None;
                    return Notice::ParkingChanged;
                }
                _ if self.waiting_call != call_before => return Notice::ParkingChanged,
                _ => {}
            }
        }
        Notice::Ended
    }

    /// Whether the trace is shorter than it has been, as after logrotate's `copytruncate`.
    pub fn has_lost_trace(&mut self, present_bytes: u64) -> bool {
        self.trace_bytes = self.trace_bytes.max(present_bytes);
        present_bytes < self.trace_bytes
    }

    pub fn is_suspended(&self) -> bool {
        self.parked.is_some() || self.waiting_call.is_some()
    }

    pub fn end_suspension(&mut self) {
        if self.is_suspended() {
            self.driver.ask_to_look_again();
        }
    }

    /// A turn that waits has no work to cut short, and goes on at the next start.
    pub fn cancel_unless_waiting(&mut self) {
        if self.is_suspended() {
            return;
        }
        if self.has_resumed_turn {
            self.driver.hang_up();
        } else {
            self.driver.cancel();
        }
    }

    /// It starts no other turn, and exits.
    pub fn retire(&mut self) {
        self.is_retiring = true;
        self.driver.terminate();
    }

    /// From now on it has only so long.
    pub fn expect_exit(&mut self) {
        self.kill_at.get_or_insert(Instant::now() + EXIT_PATIENCE);
    }

    pub fn kill_if_overdue(&mut self) {
        if self.kill_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.driver.kill();
        }
    }
}

/// Adds what the runner wrote to the log from `offset` on.
fn with_last_words(error: anyhow::Error, folder: &Folder, offset: usize) -> anyhow::Error {
    let log = std::fs::read(folder.stderr()).unwrap_or_default();
    let said = String::from_utf8_lossy(log.get(offset..).unwrap_or_default());
    if said.is_empty() {
        return error;
    }
    anyhow!("{error:#}: {}", text::tail(said.trim(), MOST_QUOTED_BYTES))
}
