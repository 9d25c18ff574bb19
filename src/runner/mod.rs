//! `agent`: prompts in, events out. Scripts, literal prompts and stdin mode share one loop.

pub mod compaction;
pub mod control;
pub mod credentials;
mod flags;
mod live;
mod model_choice;
pub mod printer;
pub mod prompts;
pub mod session;
mod setup;
pub mod skills;
pub mod system_prompt;
mod task;
mod turn;

use std::io::Write;

use anyhow::Result;

use crate::common::frames;
use crate::program::{self, misuse};
use crate::trace::{Log, OWN_RUNNER};
use control::Control;
pub use flags::Flags;
use live::Live;
use printer::Printer;
use prompts::{Prompt, Prompts};
use session::Session;
use setup::SettingSources;
use task::Task;

pub const NAME: &str = OWN_RUNNER;

pub async fn main(flags: Flags) -> Result<u8> {
    if let Some(shell) = flags.completions {
        return program::print_completions::<Flags>(shell);
    }
    let control = Control::new(flags.driven)?;
    let task = Task::from_flags(&flags).map_err(misuse)?;
    let mut sources = SettingSources::new(&flags, task.as_ref()).map_err(misuse)?;
    let mut setup = sources.resolve().map_err(misuse)?;
    let (run_id, trace) = flags.run_id_and_trace().map_err(misuse)?;
    if flags.dry_run {
        setup.layers.note("trace", trace.as_ref().map(|path| path.to_string_lossy()), "");
        writeln!(std::io::stdout(), "{}", setup.table())?;
        return Ok(0);
    }

    let log = trace.as_deref().map_or(Ok(Log::default()), Log::open).map_err(misuse)?;
    let printer = Printer::new(flags.style(), control.stdout.clone());
    let mut live = Live::start(Session::new(control, printer, log), run_id, setup)?;
    if let Some(focus) = flags.compact {
        turn::compact_between_turns(&mut live, focus).await?;
    }
    match task {
        Some(task) => run_once(live, task).await,
        None => serve_stdin(live, sources, flags.driven).await,
    }
}

async fn run_once(mut live: Live, task: Task) -> Result<u8> {
    let outcome = match prompts::with_piped_input(&live.session.control, task.prompt).await? {
        Some(prompt) => Some(turn::run(&mut live, prompt).await?),
        None => None,
    };
    live.session.finish_once(outcome).await
}

async fn serve_stdin(mut live: Live, mut sources: SettingSources, driven: bool) -> Result<u8> {
    let mut prompts = Prompts::new(driven);
    while let Some(prompt) = prompts.next(&live.session.control).await? {
        // Every prompt gets a turn, even if only to fail, since its sender awaits a result.
        let Prompt::Text(prompt) = prompt else {
            turn::refuse(&mut live, String::new(), frames::too_long("the prompt"))?;
            continue;
        };
        match sources.resolve_if_changed() {
            Ok(None) => {}
            Ok(Some(setup)) => live.reconfigure(setup)?,
            // A driver sees that the prompt never ran, and keeps it for when the settings are right.
            Err(error) if driven => return Err(misuse(error)),
            Err(error) => {
                turn::refuse(&mut live, prompt, format!("{error:#}"))?;
                continue;
            }
        }
        turn::run(&mut live, prompt).await?;
    }
    live.session.shut_down().await
}
