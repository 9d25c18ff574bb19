//! `pi-shim`: pi's RPC protocol outside, and a real `agent` inside.
//!
//! The agent is driven by frames, signals and a settings file. History that those cannot carry is
//! written to the pi session, and reaches the agent through the trace when it is next started.

mod bash;
mod choices;
mod commands;
mod engine;
mod output;
mod queries;
mod queues;
mod run;
mod sessions;
mod settings_files;
mod stream;
mod translate;

use std::io::Write;

use anyhow::{Result, bail};
use serde_json::Value;

use super::pi::flags::Flags;
use super::pi::model::Model;
use super::pi::registry::Registry;
use super::pi::resources::Commands;
use super::pi::session::Session;
use super::pi::setup::{Setup, own_environment};
use super::{pi, usage};
use crate::common::files;
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::{Stdin, note};
use engine::Engine;
use output::Output;
use translate::Translator;

/// Past this much unread output, no more commands are taken.
const MAX_BACKLOG: usize = 16 << 20;

struct Shim {
    setup: Setup,
    registry: Registry,
    model: Model,
    thinking: &'static str,
    commands: Option<Commands>,
    session: Session,
    engine: Engine,
    out: Output,
    activity: Activity,
    queues: queues::Queues,
    bash: bash::Jobs,
    /// Commands that wait for the activity to end, in order.
    deferred: Vec<Value>,
    leaving: Option<Leaving>,
}

enum Activity {
    Idle,
    Running(Box<Translator>),
    /// The `compact` command, and its result once there is one.
    Compacting(Value, Result<Value, String>),
}

#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    AfterTheTurn,
    /// With this exit status.
    AtOnce(u8),
}

pub async fn main() -> Result<u8> {
    let flags = match Flags::read(std::env::args().skip(1)) {
        Ok(flags) => flags,
        // pi exits 1 on bad usage.
        Err(error) => return Ok(error.print().map(|()| u8::from(error.use_stderr()))?),
    };
    if flags.version {
        return Ok(writeln!(std::io::stdout(), "{}", pi::VERSION).map(|()| 0)?);
    } else if flags.mode.as_deref() != Some("rpc") {
        bail!("only --mode rpc is supported; for a terminal or a single prompt, use `agent`");
    }
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let mut shim = Shim::start(flags).await?;
    let served = shim.serve(&signals).await;
    shim.engine
        .close(shim.leaving == Some(Leaving::AfterTheTurn), &shim.out)
        .await;
    let flushed = async {
        // A slow reader may take its time, unless a signal says otherwise.
        if !matches!(shim.leaving, Some(Leaving::AtOnce(1..))) {
            tokio::select! { () = shim.out.stdout.flush() => {}, _ = signals.next() => {} }
        }
        shim.out.stdout.finish().await
    };
    served.and(flushed.await)?;
    Ok(if let Some(Leaving::AtOnce(status)) = shim.leaving {
        status
    } else {
        0
    })
}

impl Shim {
    async fn start(flags: Flags) -> Result<Self> {
        let mut setup = Setup::load(flags, own_environment(), files::working_dir()?)?;
        let session = sessions::at_start(&setup)?;
        sessions::move_to(&mut setup, &session)?;
        usage::mark(usage::SHIM, &setup.cwd);
        let mut registry = Registry::load(&setup)?;
        let model = registry.choose(&setup, session.model())?;
        registry.take_key_from_flags(&setup, &model);
        let mut shim = Self {
            engine: Engine::new(&setup, &registry, &model)?,
            out: Output::new(&setup.flags),
            bash: bash::Jobs::default(),
            thinking: "off",
            commands: None,
            activity: Activity::Idle,
            queues: queues::Queues::default(),
            deferred: Vec::new(),
            leaving: None,
            setup,
            registry,
            model,
            session,
        };
        shim.take_up_session()?;
        if let Some(name) = shim.setup.flags.name.clone() {
            shim.session
                .append("session_info", serde_json::json!({"name": name}))?;
        }
        shim.ready_engine(None).await?;
        Ok(shim)
    }

    fn is_idle(&self) -> bool {
        matches!(self.activity, Activity::Idle)
    }

    async fn serve(&mut self, signals: &Signals) -> Result<()> {
        let mut lines = Some(Frames::new(Stdin::default(), b'\n', MAX_PROMPT));
        while self.leaving.is_none() || !self.is_idle() || !self.bash.is_empty() {
            let stdout = self.out.stdout.clone();
            let hurried = matches!(self.leaving, Some(Leaving::AtOnce(_)));
            let flush_at = if let Activity::Running(run) = &self.activity {
                run.flush_at()
            } else {
                None
            };
            let has_room = !stdout.is_backed_up() || hurried;
            tokio::select! {
                biased;
                signal = signals.next() => match signal {
                    Signal::SIGTERM if self.leaving.is_some() => self.bash.abort(),
                    signal => self.leave_at_once(128 + signal as u8),
                },
                line = async { lines.as_mut()?.next().await.ok()? }, if lines.is_some() && stdout.backlog() < MAX_BACKLOG => match line {
                    Some(Frame::Whole(line) | Frame::Unterminated(line)) => self.take_line(&line).await?,
                    Some(Frame::TooLong) => self.out.refuse_line(&frames::too_long("the line")),
                    None => {
                        lines = None;
                        if self.leaving.is_none() {
                            self.leave_at_once(0);
                        }
                    }
                },
                printed = self.engine.next(), if has_room => self.take_event(printed).await?,
                (command, ran) = self.bash.next() => self.finish_bash(&command, ran)?,
                () = tokio::time::sleep_until(flush_at.unwrap_or_else(tokio::time::Instant::now)), if flush_at.is_some() && has_room => {
                    if let Activity::Running(run) = &mut self.activity {
                        run.flush();
                    }
                }
                () = stdout.flush(), if !stdout.is_empty() => {}
            }
            if stdout.failure().is_some() && !hurried {
                self.leave_at_once(1);
            }
            if self.is_idle() {
                // Each is judged afresh, as one of them may start the next run.
                for command in std::mem::take(&mut self.deferred) {
                    self.obey(command).await?;
                }
            }
        }
        Ok(())
    }

    fn leave_at_once(&mut self, status: u8) {
        if !self.is_idle() {
            note(
                "pi-shim: stopping at once, so the run is cancelled; send `shutdown` first to let it finish",
            );
        }
        self.leaving = Some(Leaving::AtOnce(status));
        self.bash.abort();
        self.abort();
    }
}
