//! `agent`: prompts in, events out. Scripts, literal prompts and stdin mode share one loop.

pub mod approval;
mod caller;
pub mod compaction;
pub mod context_files;
pub mod control;
mod credentials;
mod delegate;
mod flags;
mod inheritance;
pub mod interrupts;
pub mod known_keys;
mod live;
mod model_choice;
mod model_facts;
mod model_list;
pub mod printer;
pub mod prompts;
pub mod request;
pub mod schema;
pub mod session;
mod setup;
pub mod skills;
mod sources;
pub mod system_prompt;
mod task;
pub mod tool_setup;
mod turn;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use crate::common::files;
use crate::piped;
use crate::program::{self, misuse};
use crate::sys::stdio::note;
use crate::tools::images;
use crate::tools::pipeline::{Run, Toolbox};
use crate::trace::{Item, Log, OWN_RUNNER, Outcome, State, content};
use control::{Control, Requests};
pub use flags::Flags;
use live::{Live, Overseer};
use printer::{Printer, Style};
use prompts::{Prompt, Prompts};
use session::Session;
use sources::SettingSources;
use task::Task;
pub use turn::{Consent, Interruption, outage};

pub const NAME: &str = OWN_RUNNER;
/// A supervisor sets this to its agent's trace. A runner that does not know it loses nothing by that,
/// and an `agent` that a tool starts has another trace.
pub const SUPERVISED_TRACE: &str = "AGENTD_TRACE";

/// What begins a message that the runner, and no user, sends to the model.
pub const RUNNERS_NOTE: &str = "[Note from the runner] ";

/// Whether this process runs under the supervisor of that trace.
pub fn is_supervised(trace: &Path) -> bool {
    files::env(SUPERVISED_TRACE).is_some_and(|named| Path::new(&named) == trace)
}

pub async fn main(flags: Flags) -> Result<u8> {
    if let Some(shell) = flags.completions {
        return program::print_completions::<Flags>(shell);
    }
    if let Some(word) = &flags.list_models {
        writeln!(std::io::stdout(), "{}", model_list::table(word.as_deref())?)?;
        return Ok(0);
    }
    let control = Control::new(flags.driven)?;
    let task = Task::from_flags(&flags).map_err(misuse)?;
    let mut sources = SettingSources::new(&flags, task.as_ref()).map_err(misuse)?;
    let mut setup = sources.resolve().map_err(misuse)?;
    let (run_id, trace) = flags.run_id_and_trace().map_err(misuse)?;
    if flags.dry_run {
        setup.layers.note(
            "trace",
            trace.as_ref().map(|path| path.to_string_lossy()),
            "",
        );
        let table = setup.table();
        let toolbox = Toolbox::new(setup.tools, Run { id: run_id, trace });
        let checking = check_servers(toolbox, &flags);
        control
            .unless(Requests::is_stop, checking)
            .await
            .transpose()?;
        writeln!(std::io::stdout(), "{table}")?;
        return Ok(0);
    }

    let log = trace
        .as_deref()
        .map_or(Ok(Log::default()), Log::open)
        .map_err(misuse)?;
    let printer = Printer::new(
        flags.style_for(setup.schema.is_some()),
        control.stdout.clone(),
    );
    let is_supervised = trace.as_deref().is_some_and(is_supervised);
    let session = Session::new(control, printer, log);
    let overseer = match flags.driven {
        true if is_supervised => Overseer::Supervisor,
        true => Overseer::Program,
        false => Overseer::Terminal,
    };
    let Some(mut live) =
        Live::start(session, Run { id: run_id, trace }, sources, setup, overseer).await?
    else {
        return Ok(Outcome::Cancelled.exit_status());
    };
    if let Some(focus) = flags.compact.clone() {
        turn::compact_between_turns(&mut live, focus).await?;
    }
    match task {
        Some(task) => run_once(live, task).await,
        None => serve_stdin(live, &flags).await,
    }
}

/// For a dry run. A server that fails is no misuse, as it may only refuse to run twice.
async fn check_servers(mut toolbox: Toolbox, flags: &Flags) -> Result<()> {
    toolbox.ensure_server_programs_exist().map_err(misuse)?;
    if !(flags.check_servers || (flags.check_ask && toolbox.asks_about_server_tools())) {
        return Ok(());
    }
    if let Err(error) = toolbox.start_servers().await {
        bail!("{error:#}\nIf that server only refuses to run twice, stop the agent first");
    }
    toolbox.check_ask().map_err(misuse)
}

async fn run_once(mut live: Live, task: Task) -> Result<u8> {
    let reading = piped::read_unless_terminal(NAME);
    let control = &live.session.control;
    let Some(input) = control.unless(Requests::is_stop, reading).await else {
        return live.session.finish_once(None).await;
    };
    let prompt = piped::append(task.prompt, input?)?;
    if let Some(problem) = prompts::lack_of_memory(prompt.len()) {
        return Err(misuse(anyhow!(problem)));
    }
    live.learn_keys().await?;
    let outcome = turn::run(&mut live, images::fit_in_prompt(prompt)).await?;
    live.session.finish_once(outcome).await
}

async fn serve_stdin(mut live: Live, flags: &Flags) -> Result<u8> {
    if live.session.state().open_turn.is_some() {
        turn::go_on(&mut live).await?;
    }
    let mut prompts = Prompts::new(flags.driven, || earlier_prompts(live.session.state()))?;
    let mut first_bad_outcome = None;
    while let Some(prompt) = prompts.next(&live.session.control).await? {
        let outcome = take_turn(&mut live, prompt, flags.driven).await?;
        first_bad_outcome = first_bad_outcome.or(outcome.filter(|outcome| outcome.is_failure()));
    }
    if !flags.driven && prompts.has_unread() {
        note(format_args!(
            "{NAME}: stopped with prompts on stdin that have not run"
        ));
        first_bad_outcome = first_bad_outcome.or(Some(Outcome::Cancelled));
    }
    let status = live.session.shut_down().await?;
    // Events state each outcome, and a person has seen it. Otherwise only the status can.
    let is_only_sign = !matches!(flags.style(), Style::Events { .. }) && !prompts.is_terminal();
    Ok(match first_bad_outcome {
        Some(outcome) if is_only_sign && status == 0 => outcome.exit_status(),
        _ => status,
    })
}

fn earlier_prompts(state: &State) -> Vec<String> {
    let texts = state
        .history
        .entries()
        .iter()
        .filter_map(|entry| match &entry.item {
            Item::User(content) => Some(content::text_of(content)),
            _ => None,
        });
    texts
        .filter(|text| !text.starts_with(RUNNERS_NOTE))
        .collect()
}

/// Every prompt gets a turn, even if only to fail, since its sender awaits a result.
async fn take_turn(live: &mut Live, prompt: Prompt, driven: bool) -> Result<Option<Outcome>> {
    let prompt = match prompt {
        Prompt::Text(prompt) => prompt,
        Prompt::Refused(cause) => return turn::refuse(live, String::new(), cause).map(Some),
    };
    match live.prepare_turn().await? {
        Ok(()) => {}
        // A driver sees that the prompt never ran, and keeps it for when the settings are right.
        Err(error) if driven => return Err(misuse(error)),
        Err(error) => return turn::refuse(live, prompt, format!("{error:#}")).map(Some),
    }
    live.learn_keys().await?;
    turn::run(live, images::fit_in_prompt(prompt)).await
}
