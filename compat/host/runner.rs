//! `pi-host`: a runner that is `agent`, with the host for what only pi's code can do.
//!
//! A prompt goes to pi, as it may be an extension's command. pi then gives it to the agent, whose
//! events are ours, and which gets our signals.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::gate_dialogs::GateDialogs;
use super::{Bridge, NAME, Notice, Options, Wish, command_note};
use crate::compat::pi::agent_settings;
use crate::compat::runner::command_turn::{self, Remarks};
use crate::compat::runner::dialog::{Dialog, Origin};
use crate::compat::runner::kept_session::KeptSession;
use crate::compat::runner::process::{Heard, Pi};
use crate::compat::runner::{self, PiFlags};
use crate::driver::Driver;
use crate::program::misuse;
use crate::runner::control::{Control, ExitCause, Requests};
use crate::runner::prompts::{Prompt, Prompts};
use crate::settings::Given;
use crate::trace::{Ending, Kind, Log, Resource};

/// Run agent with pi's extensions and providers: NUL-terminated prompts and signals in, Trace.Events out.
///
/// PI_COMMAND says which pi, and may carry flags of its own.
#[derive(clap::Parser)]
#[command(name = NAME, version, args_override_self = true)]
pub struct Flags {
    #[command(flatten)]
    pub common: PiFlags,
    /// For one turn, as in agent
    #[arg(long, value_name = "CENTS")]
    max_cost: Option<String>,
    /// As in agent
    #[arg(long, value_name = "CENTS")]
    max_cost_per_day: Option<String>,
    /// As in agent
    #[arg(long)]
    no_snapshots: bool,
    /// For one turn, as in agent
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// The tools whose calls need a person's approval
    #[arg(long, value_name = "A,B")]
    ask: Vec<String>,
}

impl Flags {
    /// Those that are for the agent, and not for pi.
    pub fn settings(&self) -> Result<Given> {
        agent_settings::given(json!({
            "max_iterations": self.common.max_iter,
            "max_cost_cents": self.max_cost,
            "max_cost_cents_per_day": self.max_cost_per_day,
            "snapshots": self.no_snapshots.then_some(false),
            "timeout": self.timeout,
            "ask": (!self.ask.is_empty()).then_some(&self.ask),
        }))
    }
}

/// Where the prompt in hand has got to.
#[derive(Default)]
struct Progress {
    /// Until the agent has it, or its turn is recorded.
    prompt: Option<String>,
    has_result: bool,
    has_settled: bool,
    /// Whether it has opened a dialog outside a gate.
    has_asked: bool,
    is_out_of_time: bool,
    remarks: Remarks,
}

impl Progress {
    fn refuse(&mut self, prompt: String, cause: &str) {
        self.prompt = Some(prompt);
        self.has_settled = true;
        self.remarks.fail(cause);
    }
}

struct Runner {
    pi: Pi,
    bridge: Bridge,
    kept: KeptSession,
    trace: PathBuf,
    progress: Progress,
    gate_dialogs: GateDialogs,
    has_agent_ended: bool,
}

pub async fn main(flags: Flags) -> Result<u8> {
    let control = Control::new(flags.common.driven)?;
    let Some(started) = control
        .unless(
            |asked| asked.exit.is_some(),
            Runner::start(&flags, &control),
        )
        .await
    else {
        return Ok(0);
    };
    let (mut runner, continues_turn) = started.map_err(misuse)?;
    let served = runner
        .serve(&control, flags.common.driven, continues_turn)
        .await;

    let Runner {
        pi,
        bridge,
        progress,
        trace,
        ..
    } = runner;
    bridge.close(|(_, line)| print(&control, line)).await;
    if served.is_ok() {
        pi.close().await?;
    } else if let Some(prompt) = progress.prompt {
        // It may have been a command that ends pi, and must not be sent again.
        let ending = unless_cancelled(
            &control,
            Ending::rejected("pi ended while it had this prompt"),
        );
        command_turn::record(&trace, prompt, ending, |_, line| control.stdout.push(line))?;
        command_note::remove(&trace);
    }
    control.stdout.finish().await?;
    served?;
    Ok(control.requests().exit.map_or(0, ExitCause::status))
}

fn unless_cancelled(control: &Control, ending: Ending) -> Ending {
    if control.requests().cancel {
        Ending::Cancelled
    } else {
        ending
    }
}

fn ends_dialogs(asked: Requests) -> bool {
    asked.cancel || asked.yield_turn || asked.exit.is_some()
}

fn print(control: &Control, line: &[u8]) {
    control.stdout.push(line);
    control.stdout.push(b"\n");
}

impl Runner {
    /// Also returns whether the agent goes on with a turn that was left waiting.
    async fn start(flags: &Flags, control: &Control) -> Result<(Self, bool)> {
        let (_, trace) = flags.common.run_id_and_trace()?;
        let state = Log::open(&trace)?.state().clone();
        let continues_turn = state.turn_is_waiting() && runner::is_supervised(&trace);
        let kept = KeptSession::catch_up(&flags.common, &trace, &state, continues_turn)?;
        let options = Options {
            trace: Some(trace.clone()),
            open_calls: state.open_calls().map(|(_, call)| call.clone()).collect(),
            is_session_ahead: kept.is_ahead,
            settings: flags.settings()?,
            deltas: flags.common.deltas,
        };
        let mut command = Pi::command(&flags.common, "host.ts", &kept)?;
        let bridge = Bridge::start(options, &mut command)?;
        let (pi, _) = Pi::launch(command, &trace, control.stdout.clone()).await?;
        let runner = Self {
            pi,
            bridge,
            kept,
            progress: Progress::default(),
            gate_dialogs: GateDialogs::default(),
            trace,
            has_agent_ended: false,
        };
        Ok((runner, continues_turn))
    }

    async fn serve(&mut self, control: &Control, driven: bool, continues_turn: bool) -> Result<()> {
        if continues_turn {
            self.pi.follow_run();
            self.follow_turn(control).await?;
        }
        let mut prompts = Prompts::new(driven, Vec::new)?;
        while !self.has_agent_ended {
            let prompt = match self.pi.own_next_prompt() {
                Some(text) => Some(Prompt::Text(text)),
                None => tokio::select! {
                    biased;
                    heard = self.step(control) => {
                        heard?;
                        continue;
                    }
                    prompt = prompts.next(control) => prompt?,
                },
            };
            self.progress = Progress::default();
            match prompt {
                None => break,
                Some(Prompt::Text(text)) if command_note::write(&self.trace, &text)? => {
                    self.bridge.wish(Wish::AllowTurn);
                    self.pi.prompt(&text);
                    self.progress.prompt = Some(text);
                }
                Some(Prompt::Text(text)) => {
                    self.progress
                        .refuse(text, "the runner was killed while pi had this command");
                }
                Some(Prompt::Refused(cause)) => self.progress.refuse(String::new(), &cause),
            }
            self.follow_turn(control).await?;
            command_note::remove(&self.trace);
        }
        Ok(())
    }

    async fn follow_turn(&mut self, control: &Control) -> Result<()> {
        let mut passed_on = Requests::default();
        while !self.has_agent_ended {
            let progress = &mut self.progress;
            if progress.has_settled && progress.has_result {
                // The host has seen to it that the trace follows.
                return self.kept.mark(self.pi.session_file(), |_| Ok(()));
            }
            if let Some(prompt) = progress.prompt.take_if(|_| progress.has_settled) {
                let ending = unless_cancelled(control, progress.remarks.ending());
                self.bridge.wish(Wish::RecordTurn { prompt, ending });
            }
            // Until then, a signal would find no turn to act on.
            let may_signal = progress.prompt.is_none();
            let can_hurry = !may_signal && self.pi.can_hurry();
            let has_question = self.pi.dialogs.has_question();
            let ends_questions = |asked: Requests| has_question && ends_dialogs(asked);
            let has_news = |asked: Requests| {
                (may_signal && asked != passed_on)
                    || (can_hurry && asked.cancel)
                    || ends_questions(asked)
            };
            match control.unless(has_news, self.step(control)).await {
                Some(stepped) => stepped?,
                None if ends_questions(control.requests()) => self.refuse_questions(control),
                None if can_hurry => self.pi.hurry(),
                None => passed_on = self.pass_on_signals(control, passed_on),
            }
        }
        Ok(())
    }

    /// pi cannot leave a dialog open for another process, so it gets a no. The turn that has asked
    /// must not go on from there as if a person had said so.
    fn refuse_questions(&mut self, control: &Control) {
        let can_yield = control.requests().exit.is_none() && self.progress.prompt.is_none();
        if self.progress.has_asked && !can_yield {
            control.cancel_turn();
        }
        self.pi.dialogs.refuse_questions();
    }

    /// Returns what has now been passed on.
    fn pass_on_signals(&mut self, control: &Control, before: Requests) -> Requests {
        let asked = control.requests();
        let is_new = |part: fn(&Requests) -> bool| part(&asked) && !part(&before);
        let signal_if = |is_due: bool, send: fn(&mut Driver)| {
            if is_due {
                self.bridge.wish(Wish::Signal(send));
            }
        };
        signal_if(is_new(|one| one.cancel_is_deliberate), Driver::cancel);
        signal_if(is_new(|one| one.yield_turn), Driver::ask_to_yield);
        signal_if(asked.look_again, Driver::ask_to_look_again);
        signal_if(is_new(|one| one.exit.is_some()), Driver::terminate);
        signal_if(
            is_new(|one| one.cancel && !one.cancel_is_deliberate),
            Driver::hang_up,
        );
        control.forget_look_again();
        Requests {
            look_again: false,
            ..asked
        }
    }

    /// Takes the next thing that the agent or pi says. Dropping this future loses nothing.
    async fn step(&mut self, control: &Control) -> Result<()> {
        tokio::select! {
            biased;
            notice = self.bridge.next() => self.take_notice(notice, control)?,
            heard = self.pi.next() => match heard {
                Some(Heard::Event(event)) => self.progress.remarks.hear(&event),
                Some(Heard::Dialog(dialog)) => self.take_dialog(dialog, control),
                Some(Heard::DialogIsOver(number)) => self.gate_dialogs.note_end(number),
                Some(Heard::Settled) => self.progress.has_settled = true,
                Some(Heard::Wake) => {}
                None => bail!("pi ended"),
            },
        }
        if self.gate_dialogs.expire_waiting_call(&self.trace)? {
            self.bridge.wish(Wish::Signal(Driver::ask_to_look_again));
        }
        Ok(())
    }

    fn take_notice(&mut self, notice: Notice, control: &Control) -> Result<()> {
        match notice {
            Notice::TurnSent => self.progress.prompt = None,
            Notice::Printed(printed) => {
                let (event, line) = *printed;
                let is_result = matches!(event.kind, Kind::Result(_));
                self.progress.has_result |= is_result && self.progress.prompt.is_none();
                self.gate_dialogs.follow(&event);
                if matches!(&event.kind, Kind::Exhausted(spent) if spent.resource == Resource::Time)
                {
                    self.progress.is_out_of_time = true;
                    self.pi.dialogs.refuse_questions();
                }
                print(control, &line);
            }
            Notice::Verdict { id, is_approved } => match (self.gate_dialogs.take(&id), is_approved)
            {
                (Some(dialog), Some(false)) if self.is_ending(control) => {
                    self.pi.dialogs.refuse(&dialog)
                }
                (Some(dialog), Some(verdict)) => self.pi.send(dialog.response(verdict)),
                (Some(dialog), None) => self.ask_unrecorded(dialog, control),
                (None, _) => {}
            },
            Notice::Ended(ended) => {
                self.has_agent_ended = true;
                if control.requests().exit.is_none() {
                    ended?;
                    bail!("pi or the agent ended");
                }
            }
        }
        Ok(())
    }

    fn is_ending(&self, control: &Control) -> bool {
        ends_dialogs(control.requests()) || self.progress.is_out_of_time
    }

    fn take_dialog(&mut self, dialog: Dialog, control: &Control) {
        if dialog.origin != Origin::Gate {
            return self.ask_unrecorded(dialog, control);
        }
        self.bridge.wish(Wish::Dialog {
            id: dialog.id().clone(),
            text: dialog.question().unwrap_or_default(),
        });
        self.gate_dialogs.add(dialog);
    }

    fn ask_unrecorded(&mut self, dialog: Dialog, control: &Control) {
        self.progress.has_asked = true;
        if self.is_ending(control) {
            self.refuse_questions(control);
            self.pi.dialogs.refuse(&dialog);
        } else {
            self.pi.dialogs.ask_unrecorded(dialog);
        }
    }
}
