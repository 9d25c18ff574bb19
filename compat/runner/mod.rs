//! `pi-runner`: real `pi --mode rpc`, presented as a runner.
//!
//! The trace is the record here too. The runner `pi-host` shares what is public here.

mod approvals;
pub mod command_turn;
mod deltas;
pub mod dialog;
mod dialog_queue;
mod dialog_router;
mod flags;
pub mod kept_session;
mod mark;
pub mod notes;
mod outage;
pub mod probe;
pub mod process;
mod questions;
mod settling;
mod turn;
mod wakes;

use anyhow::{Result, bail};
use serde_json::Value;

use super::pi::commands::Commands;
use super::pi::context::Context;
use super::pi::setup::Setup;
use super::pi::{convert, keys, message};
use crate::common::files;
use crate::common::json::string;
use crate::program::misuse;
use crate::runner::control::Control;
pub use crate::runner::is_supervised;
use crate::runner::printer::{Printer, Style};
use crate::runner::prompts::{Prompt, Prompts};
use crate::runner::session::Session;
use crate::trace::{AgentStart, Configuration, Ending, Limits, Log, Reset, SessionStart};
pub use flags::PiFlags;
use kept_session::KeptSession;
use process::{Heard, Pi};

pub const NAME: &str = "pi-runner";

/// Run real pi as a runner: NUL-terminated prompts and signals in, Trace.Events out.
///
/// PI_COMMAND says which pi, and may carry flags of its own.
#[derive(clap::Parser)]
#[command(name = NAME, version, args_override_self = true)]
pub struct Flags {
    #[command(flatten)]
    pub common: PiFlags,
}

pub async fn main(Flags { common: flags }: Flags) -> Result<u8> {
    let control = Control::new(flags.driven)?;
    let (run_id, trace) = flags.run_id_and_trace().map_err(misuse)?;
    let log = Log::open(&trace).map_err(misuse)?;
    let continues_turn = is_supervised(&trace) && outage::awaits_model(log.state());
    let mut kept = KeptSession::catch_up(&flags, &trace, log.state(), continues_turn)?;
    let launch = Pi::launch(
        Pi::command(&flags, "gate.ts", &kept)?,
        &trace,
        control.stdout.clone(),
    );
    let Some(launched) = control.unless(|asked| asked.exit.is_some(), launch).await else {
        return Ok(0);
    };
    let (mut pi, state) = launched.map_err(misuse)?;

    let style = Style::Events {
        deltas: flags.deltas,
    };
    let printer = Printer::new(style, control.stdout.clone());
    let mut session = Session::new(control, printer, log);
    session.mask(&keys::secrets(keys::of_own_setup()));
    session.begin(SessionStart {
        continues_turn,
        ..SessionStart::new(NAME, run_id, configuration(&state)?)
    })?;
    let mut prompts = Prompts::new(flags.driven, Vec::new)?;
    loop {
        let place = turn::Place {
            trace: &trace,
            session_file: &kept.path,
            max_iterations: (flags.max_iter > 0).then_some(flags.max_iter),
        };
        if session.state().open_turn.is_some() {
            turn::run(&mut session, &mut pi, place, None).await?;
        } else {
            match next_prompt(&mut session, &mut pi, &mut prompts).await? {
                None => break,
                Some(Prompt::Text(given)) => {
                    let expanded = expanded(&flags, &given);
                    let prompt = turn::Prompt { given, expanded };
                    turn::run(&mut session, &mut pi, place, Some(prompt)).await?;
                }
                Some(Prompt::Refused(cause)) => {
                    session.record(AgentStart::new(String::new()))?;
                    session.end_turn(Ending::rejected(cause))?;
                }
            }
        }
        if session.state().open_turn.is_some() {
            // It is left waiting for the next runner.
            break;
        }
        kept.mark(pi.session_file(), |other| follow_to(other, &mut session))?;
    }
    pi.close().await?;
    session.shut_down().await
}

fn expanded(flags: &PiFlags, prompt: &str) -> Option<String> {
    prompt.strip_prefix('/')?;
    Commands::discover(&Setup::own(flags.for_pi()).ok()?).expand(prompt)
}

fn configuration(state: &Value) -> Result<Configuration> {
    let model = &state["model"];
    Ok(Configuration {
        provider: string(&model["provider"]).into(),
        api: message::api_of(string(&model["api"])),
        model: string(&model["id"]).into(),
        thinking: state["thinkingLevel"].as_str().map(String::from),
        cwd: files::working_dir()?.display().to_string(),
        limits: Limits {
            context_window: model["contextWindow"].as_u64(),
            ..Limits::default()
        },
        ..Configuration::default()
    })
}

/// Meanwhile it records what extensions add to the history.
async fn next_prompt(
    session: &mut Session,
    pi: &mut Pi,
    prompts: &mut Prompts,
) -> Result<Option<Prompt>> {
    loop {
        if let Some(text) = pi.own_next_prompt()
            && session.control.forget_steering().is_none()
        {
            return Ok(Some(Prompt::Text(text)));
        }
        let event = tokio::select! {
            biased;
            heard = pi.next() => match heard {
                Some(Heard::Event(event)) => event,
                Some(Heard::Dialog(dialog)) => {
                    pi.dialogs.ask_unrecorded(dialog);
                    continue;
                }
                Some(Heard::Settled | Heard::Wake | Heard::DialogIsOver(_)) => continue,
                // If pi dies while idle, so must we, before a supervisor spends a prompt on us.
                None => bail!("pi ended"),
            },
            prompt = prompts.next(&session.control) => return prompt,
        };
        if event["title"] == process::MODEL_CALL_GATE {
            pi.send(dialog::response_to(&event["id"], "cancelled", true));
        } else if event["type"] == "message_end" {
            turn::record_added(&event["message"], session)?;
        }
    }
}

/// An extension has gone to another session, or to another branch.
fn follow_to(other: &super::pi::session::Session, session: &mut Session) -> Result<()> {
    let history = Context::of(other).history(session.secrets());
    session.record(Reset {
        reason: "an extension changed the pi session".into(),
    })?;
    convert::events_of(history.entries())
        .into_iter()
        .try_for_each(|kind| session.record(kind))
}
