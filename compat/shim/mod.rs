//! `pi-shim`: pi's RPC protocol outside, and a real `agent` inside.
//!
//! The agent is driven by frames, signals and a settings file. History that those cannot carry is
//! written to the pi session, and reaches the agent through the trace when it is next started.

mod bash;
mod choices;
mod commands;
mod dialect;
mod engine;
mod hosted;
mod lifecycle;
mod outcome;
mod output;
mod print;
mod queries;
mod queues;
mod run;
mod sessions;
mod stream;
mod translate;

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::pi::commands::Commands;
use super::pi::flags::Flags;
use super::pi::model::Model;
use super::pi::needs::{self, Need};
use super::pi::registry::Registry;
use super::pi::session::Session;
use super::pi::setting_names::Review;
use super::pi::setup::{Setup, own_environment};
use super::usage;
use crate::common::files;
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::{Stdin, note};
use dialect::Dialect;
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
    usage: usage::Marker,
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
    let dialect = Dialect::chosen()?;
    if flags.version {
        writeln!(std::io::stdout(), "{}", dialect.version())?;
        return Ok(0);
    }
    let is_on_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let names_a_job = flags.print || flags.mode.is_some() || flags.list_models.is_some();
    ensure!(
        names_a_job || !is_on_terminal,
        "pass --mode rpc or --print; for a conversation on a terminal, use `agent`"
    );
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let out = Output::new(&flags, dialect);
    let setup = Setup::load(flags.clone(), own_environment(), files::working_dir()?)?;
    let mut usage = usage::Marker::new(usage::SHIM);
    usage.mark(&setup.cwd);
    let by_ourselves = match &flags.list_models {
        Some(search) => print::list_models(&setup, search.as_deref()),
        None => match Shim::start(setup, out.clone(), usage).await {
            Ok(shim) => return shim.run(&signals).await,
            Err(error) => Err(error),
        },
    };
    match by_ourselves.map_err(anyhow::Error::downcast::<Need>) {
        Ok(status) => Ok(status),
        Err(Ok(need)) => hosted::run(&need, &flags, out, &signals).await,
        Err(Err(error)) => Err(error),
    }
}

/// What is known to differ from pi in this set-up, though nothing needs pi's code.
fn note_differences(setup: &Setup) {
    let review = Review::of(setup);
    for difference in review.differences {
        note(format_args!("pi-shim: {difference}"));
    }
    if !review.unknown.is_empty() {
        let names = review.unknown.join(", ");
        note(format_args!(
            "pi-shim: these settings are unknown, and do nothing: {names}"
        ));
    }
}

impl Shim {
    /// Fails with a [`Need`], before it has written anything, if the set-up calls for the host.
    async fn start(mut setup: Setup, out: Output, usage: usage::Marker) -> Result<Self> {
        needs::ensure_none(&setup)?;
        let opened = sessions::named_by_flags(&setup)?;
        if setup.flags.fork.is_none() {
            sessions::move_to(&mut setup, &opened)?;
        }
        if let Some(flag) = setup.flags.unknown.first() {
            bail!("Unknown option: {flag}");
        }
        let mut engine = Engine::new()?;
        // A fork's trace is named after a session that is yet to be made.
        if setup.flags.fork.is_none() {
            engine.load(&setup, &opened, None, &out)?;
        }
        let mut registry = Registry::load(&setup)?;
        let model = registry.choose(&setup, opened.model())?;
        registry.take_key_from_flags(&setup, &model);
        engine.use_model(&setup, &registry, &model)?;
        note_differences(&setup);
        let mut shim = Self {
            session: sessions::forked_if_asked(&setup, opened)?,
            bash: bash::Jobs::default(),
            thinking: "off",
            commands: None,
            activity: Activity::Idle,
            queues: queues::Queues::default(),
            deferred: Vec::new(),
            leaving: None,
            usage,
            engine,
            out,
            setup,
            registry,
            model,
        };
        shim.take_up_session()?;
        if let Some(name) = shim.setup.flags.name.clone() {
            shim.session
                .append("session_info", serde_json::json!({"name": name}))?;
        }
        shim.ready_engine(None).await?;
        Ok(shim)
    }

    async fn run(mut self, signals: &Signals) -> Result<u8> {
        let served = if self.setup.flags.is_rpc() {
            let lines = Frames::new(Stdin::default(), b'\n', MAX_PROMPT);
            self.serve(Some(lines), signals).await
        } else {
            self.print(signals).await
        };
        self.engine
            .close(self.leaving == Some(Leaving::AfterTheTurn), &self.out)
            .await;
        // A slow reader may take its time, unless a signal says otherwise.
        if !matches!(self.leaving, Some(Leaving::AtOnce(2..))) {
            tokio::select! { () = self.out.stdout.flush() => {}, _ = signals.next() => {} }
        }
        served.and(self.out.stdout.finish().await)?;
        Ok(match self.leaving {
            Some(Leaving::AtOnce(status)) => status,
            _ => 0,
        })
    }

    fn is_idle(&self) -> bool {
        matches!(self.activity, Activity::Idle)
    }

    async fn serve(&mut self, mut lines: Option<Frames<Stdin>>, signals: &Signals) -> Result<()> {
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
                    Signal::SIGTERM if self.leaving.is_some() && self.setup.flags.is_rpc() => self.bash.abort(),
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
