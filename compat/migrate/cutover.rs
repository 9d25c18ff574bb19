//! `cutover` and `rollback`: which agents move, the checks before, and what is said of each.

use anyhow::{Result, ensure};

use super::current::{self, adapter_of};
use super::plan::{Plan, Wishes};
use super::preflight::Preflight;
use super::switch::{Direction, Switch};
use super::{models_file, say};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::Spec;
use crate::common::files;
use crate::compat::parity::allowed;
use crate::compat::{host, runner};
use crate::sys;

/// These hold after any cutover, and no one request shows them.
const ROWS_OF_THE_LOOP: [&str; 2] = ["call-order", "refused-prompt"];
const ON_THE_HOST: &str = "agent decides when to retry and to compact, and cuts a result at 50 KB; \
    the host weighs as much as pi did";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NAME", required_unless_present_any = ["all", "canary"])]
    names: Vec<String>,
    /// Every agent that has yet to move
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Only the first N of them
    #[arg(long, value_name = "N")]
    canary: Option<usize>,
    /// Make the checks, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// With no wishes, this is a rollback. Returns whether every agent moved.
pub async fn main(options: Options, wishes: Option<Wishes>) -> Result<bool> {
    files::create_private_dir(&files::state_dir()?)?;
    let lock = files::open_private(&files::state_dir()?.join("migration.lock"))?;
    ensure!(
        sys::lock::try_take(&lock)?,
        "another cutover or rollback is running"
    );
    let errand = Errand {
        wishes,
        dry_run: options.dry_run,
    };
    let named = options.names.iter().map(|name| Folder::existing(name));
    let mut folders = named.collect::<Result<Vec<_>>>()?;
    if folders.is_empty() {
        folders = Folder::all()?;
        folders.retain(|folder| errand.concerns(folder));
    }
    folders.truncate(options.canary.unwrap_or(usize::MAX));
    if folders.is_empty() {
        say("no agent has to move")?;
    }
    let mut all_moved = true;
    for folder in &folders {
        let moved = errand.move_one(folder).await;
        all_moved &= moved.is_ok();
        let said = moved.unwrap_or_else(|error| format!("refused: {error:#}"));
        say(format_args!("{}: {said}", folder.name))?;
    }
    Ok(all_moved)
}

struct Errand {
    wishes: Option<Wishes>,
    dry_run: bool,
}

impl Errand {
    fn direction(&self) -> Direction {
        match self.wishes {
            Some(_) => Direction::ToAgent,
            None => Direction::ToPi,
        }
    }

    /// Whether it has yet to move. One that cannot be read is kept, so that it is reported.
    fn concerns(&self, folder: &Folder) -> bool {
        let Ok(spec) = Spec::read(folder) else {
            return true;
        };
        let has_to_move = match (&self.wishes, adapter_of(&spec)) {
            (Some(wishes), Some(host::NAME)) => {
                let plan = Plan::make(folder, &spec, wishes);
                let is_by_choice = Switch::read(folder).is_some_and(|last| last.is_by_choice);
                !is_by_choice && (wishes.no_extensions || matches!(plan, Ok(Plan::Agent(_))))
            }
            (Some(_), adapter) => adapter.is_some(),
            // An agent that was never on pi has nothing to roll back to, unless it is named.
            (None, adapter) => adapter != Some(runner::NAME) && Switch::read(folder).is_some(),
        };
        has_to_move || Switch::unconfirmed(folder, &spec, self.direction()).is_some()
    }

    async fn move_one(&self, folder: &Folder) -> Result<String> {
        let spec = Spec::read(folder)?;
        let adapter = adapter_of(&spec);
        if let Some(switch) = Switch::unconfirmed(folder, &spec, self.direction()) {
            let target = adapter.unwrap_or(crate::runner::NAME);
            if self.dry_run {
                return Ok(format!("would finish its move to {target}"));
            }
            switch.confirm(folder).await?;
            return Ok(format!("now on {target}"));
        }
        match (&self.wishes, adapter) {
            (Some(_), None) => Ok("already on another runner than pi".into()),
            (Some(wishes), Some(_)) => self.cut_over(folder, &spec, wishes).await,
            (None, Some(runner::NAME)) => Ok(format!("already on {}", runner::NAME)),
            (None, _) => {
                let switch = Switch::back(folder, &spec)?;
                self.switch(folder, switch, runner::NAME).await
            }
        }
    }

    async fn cut_over(&self, folder: &Folder, spec: &Spec, wishes: &Wishes) -> Result<String> {
        let plan = Plan::make(folder, spec, wishes)?;
        let mut differences = Vec::new();
        let mut rows = ROWS_OF_THE_LOOP.to_vec();
        let switch = match &plan {
            Plan::Host(_) if adapter_of(spec) == Some(host::NAME) => {
                return Ok("already on pi-host; `agent-migrate audit` says what keeps it".into());
            }
            Plan::Host(needs) => {
                Preflight::new(folder, spec)?.with_host().await?;
                let kept = needs
                    .iter()
                    .map(|need| format!("pi's code stays for {need}"));
                differences.extend(kept);
                differences.push(ON_THE_HOST.into());
                let runner = current::with_adapter(&spec.runner(), host::NAME)?;
                let edits = vec![("runner".into(), Some(runner.into()))];
                let mut switch = Switch::new(Direction::ToAgent, spec, edits, None);
                switch.is_by_choice = wishes.host;
                switch
            }
            Plan::Agent(alone) => {
                rows.extend(["compaction", "trials"]);
                rows.extend(Preflight::new(folder, spec)?.with_agent(alone).await?);
                differences.clone_from(&alone.losses);
                let mut name = alone.entry.name.clone();
                if !self.dry_run {
                    for sibling in &alone.siblings {
                        models_file::add(&alone.models_file()?, sibling)?;
                    }
                    name = models_file::add(&alone.models_file()?, &alone.entry)?;
                }
                let model = Some(alone.model.id.clone());
                Switch::new(Direction::ToAgent, spec, alone.edits(name)?, model)
            }
        };
        differences.extend(rows.into_iter().map(allowed::describe));
        let moved = self.switch(folder, switch, plan.runner_name()).await?;
        let differences = differences.join("\n  - ");
        Ok(format!(
            "{moved}. Its next request has been compared. What differs from pi:\n  - {differences}"
        ))
    }

    async fn switch(&self, folder: &Folder, switch: Switch, target: &str) -> Result<String> {
        if self.dry_run {
            return Ok(format!("would move to {target}"));
        }
        switch.make(folder).await?;
        Ok(match folder.is_alive() {
            true => format!("now on {target}"),
            false => format!("now on {target}, and still stopped"),
        })
    }
}
