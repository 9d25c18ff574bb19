//! `pi-runner`: real `pi --mode rpc`, presented as a runner.
//!
//! The trace is the record here too. The runner `pi-host` shares what is public here.

mod approvals;
pub mod command_turn;
mod deltas;
pub mod dialog;
mod dialog_queue;
mod dialog_router;
pub mod kept_session;
mod outage;
pub mod probe;
pub mod process;
mod questions;
mod turn;
mod wakes;

use std::path::{Path, PathBuf};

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

#[derive(clap::Args)]
pub struct PiFlags {
    /// As pi names it
    #[arg(long)]
    pub provider: Option<String>,
    /// As pi names it
    #[arg(long)]
    pub model: Option<String>,
    #[arg(long)]
    pub thinking: Option<String>,
    #[arg(long)]
    pub tools: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub append_system_prompt: Vec<String>,
    /// Model calls in one turn; by default there is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_iter: u64,
    /// Record here, and continue the history that the file holds
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// The same, in runs/ID under the state folder
    #[arg(long, value_name = "ID", conflicts_with = "trace")]
    pub run_id: Option<String>,
    #[arg(long)]
    pub deltas: bool,
    #[arg(long)]
    pub driven: bool,
    #[arg(long, hide = true, value_parser = probe::Probe::parse)]
    pub probe: Option<probe::Probe>,
}

impl PiFlags {
    pub fn run_id_and_trace(&self) -> Result<(String, PathBuf)> {
        let run_id = self.run_id.clone().unwrap_or_else(files::new_run_id);
        let trace = match &self.trace {
            Some(path) => std::path::absolute(path)?,
            None => files::run_dir(&run_id)?.join(files::TRACE),
        };
        Ok((run_id, trace))
    }

    /// The same choices in pi's own flags.
    pub fn for_pi(&self) -> Vec<String> {
        let tools = match self.tools.as_deref() {
            Some("none") => None,
            Some("all") => Some(crate::tools::all_names().join(",")),
            other => other.map(String::from),
        };
        let valued = [
            ("--provider", &self.provider),
            ("--model", &self.model),
            ("--thinking", &self.thinking),
            ("--tools", &tools),
            ("--system-prompt", &self.system_prompt),
        ];
        let mut words = Vec::new();
        for (flag, value) in valued {
            if let Some(value) = value {
                words.extend([flag.to_owned(), value.clone()]);
            }
        }
        for text in &self.append_system_prompt {
            words.extend(["--append-system-prompt".to_owned(), text.clone()]);
        }
        if self.tools.as_deref() == Some("none") {
            words.push("--no-tools".into());
        }
        words
    }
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
            max_iterations: flags.max_iter,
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
        if let Some(file) = pi.session_file().filter(|file| *file != kept.path) {
            follow_to(file, &mut session)?;
        }
        kept.mark(&trace, pi.session_file())?;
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
        if event["title"] == process::GATE {
            pi.send(dialog::response_to(&event["id"], "cancelled", true));
        } else if event["type"] == "message_end" {
            turn::record_added(&event["message"], session)?;
        }
    }
}

/// An extension has put another session in the place of ours.
fn follow_to(file: &Path, session: &mut Session) -> Result<()> {
    let other = super::pi::session::Session::open(file, Path::new("/"))?;
    let history = Context::of(&other).history(session.secrets());
    session.record(Reset {
        reason: "an extension changed the pi session".into(),
    })?;
    convert::events_of(history.entries())
        .into_iter()
        .try_for_each(|kind| session.record(kind))
}
