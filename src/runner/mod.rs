//! `agent`: prompts in, events out. Scripts, literal prompts and stdin mode share one loop.

pub mod compaction;
mod flags;
pub mod host;
mod live;
pub mod model_choice;
pub mod printer;
pub mod prompts;
mod script;
pub mod session;
mod settings;
pub mod skills;
mod sources;
pub mod system_prompt;
mod turn;
pub mod verify;

use std::io::Write;

use anyhow::Result;

use crate::program::{self, misuse};
use crate::provider::Client;
use crate::tools::Toolbox;
use crate::trace::{FORMAT, Log, SessionStart};
pub use flags::Flags;
use host::Host;
use live::Live;
use printer::Printer;
use prompts::Prompts;
use session::Session;
use settings::Settings;
use turn::Loop;

/// The `runner` in the traces that this loop makes.
pub const NAME: &str = "agent";

pub async fn main(flags: Flags) -> Result<u8> {
    if let Some(shell) = flags.completions {
        return program::print_completions::<Flags>(shell);
    }
    let host = Host::new(flags.driven)?;
    let settings = Settings::resolve(&flags).map_err(misuse)?;
    if flags.dry_run {
        writeln!(std::io::stdout(), "{}", settings.secrets.mask(settings.sources.table()))?;
        return Ok(0);
    }
    let log = settings.trace.as_deref().map_or(Ok(Log::default()), Log::open).map_err(misuse)?;
    let client = Client::new(settings.model)?;
    let mut start = SessionStart {
        format: FORMAT,
        run_id: settings.run_id,
        runner: NAME.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        provider: client.model.provider.into(),
        api: client.model.api,
        base_url: client.model.base_url.clone(),
        model: client.model.id.clone(),
        thinking: client.model.thinking.as_ref().map(crate::common::json::name),
        cwd: settings.cwd.display().to_string(),
        system_prompt: settings.system_prompt,
        tools: settings.tools.iter().map(|tool| tool.spec()).collect(),
        limits: settings.limits,
        repaired_bytes: 0,
    };
    start.limits.max_output = client.model.max_output;

    let printer = Printer::new(settings.style, host.stdout.clone(), settings.secrets.clone());
    let session =
        Session::start(host, printer, log.masking(settings.secrets.clone()), start.clone())?;
    let toolbox =
        Toolbox::new(settings.tools, settings.cwd, settings.secrets, settings.bash_timeout);
    let mut turns = Loop::new(&start);
    let mut live = Live::new(session, client, toolbox, start, settings.timeout);

    if let Some(instructions) = flags.compact {
        turns.compact_now(&mut live, instructions).await?;
    }
    if let Some(task) = settings.task {
        let outcome = match prompts::with_piped_input(&live.session.host, task).await? {
            Some(prompt) => Some(turns.run(&mut live, prompt).await?),
            None => None,
        };
        return live.session.finish_once(outcome).await;
    }
    let mut prompts = Prompts::new(flags.driven);
    while let Some(prompt) = prompts.next(&live.session.host).await? {
        turns.run(&mut live, prompt).await?;
    }
    live.session.shut_down().await
}
