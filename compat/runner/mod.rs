//! `pi-runner`: real `pi --mode rpc`, presented as a runner.
//!
//! The trace is the record here too. At each start its history is written out as a pi session, which
//! lives only as long as this process.

mod process;
mod turn;

use std::path::PathBuf;

use anyhow::Result;

use crate::common::files;
use crate::common::secrets::Environment;
use crate::program::misuse;
use crate::provider::entries::Entries;
use crate::runner::control::Control;
use crate::runner::credentials;
use crate::runner::printer::{Printer, Style};
use crate::runner::prompts::{Prompt, Prompts};
use crate::runner::session::Session;
use crate::trace::{AgentStart, Ending, Log, SessionStart};
use process::Pi;
pub use process::command_words;

pub const NAME: &str = "pi-runner";

/// Run real pi as a runner: NUL-terminated prompts and signals in, Trace.Events out.
///
/// PI_COMMAND says which pi, and may carry flags of its own.
#[derive(clap::Parser)]
#[command(name = NAME, version, args_override_self = true)]
pub struct Flags {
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
}

impl Flags {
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

pub async fn main(flags: Flags) -> Result<u8> {
    let control = Control::new(flags.driven)?;
    let run_id = flags.run_id.clone().unwrap_or_else(files::new_run_id);
    let trace = flags
        .trace
        .clone()
        .map_or_else(
            || files::run_dir(&run_id).map(|run| run.join(files::TRACE)),
            Ok,
        )
        .map_err(misuse)?;
    let log = Log::open(&trace).map_err(misuse)?;
    let launch = Pi::launch(&flags, &trace, log.state());
    let Some(launched) = control.unless(|asked| asked.exit.is_some(), launch).await else {
        return Ok(0);
    };
    let (mut pi, configuration) = launched.map_err(misuse)?;

    let secrets = credentials::secrets(
        &Entries {
            default_model: None,
            models: Some(process::keys()),
        },
        Vec::new(),
        &Environment::own(),
        &[],
    );
    let printer = Printer::new(
        Style::Events {
            deltas: flags.deltas,
        },
        control.stdout.clone(),
    );
    let model = configuration.model.clone();
    let mut session = Session::new(control, printer, log);
    session.mask(&secrets);
    session.begin(SessionStart::new(NAME, run_id, configuration))?;
    let mut prompts = Prompts::new(flags.driven);
    // If pi dies while idle, so must we, before a supervisor spends a prompt on us.
    while let Some(prompt) = tokio::select! {
        biased;
        () = async { while pi.next().await.is_some() {} } => anyhow::bail!("pi ended"),
        prompt = prompts.next(&session.control) => prompt?,
    } {
        let ending = match prompt {
            Prompt::Text(prompt) => {
                turn::run(&mut session, &mut pi, &model, flags.max_iter, prompt).await?
            }
            Prompt::Refused(cause) => {
                session.record(AgentStart {
                    prompt: String::new(),
                })?;
                Ending::rejected(cause)
            }
        };
        let has_died = ending == Ending::Crashed;
        session.end_turn(ending)?;
        if has_died {
            session.control.stdout.finish().await?;
            anyhow::bail!("pi ended in the middle of a turn");
        }
    }
    pi.close().await?;
    session.shut_down().await
}
