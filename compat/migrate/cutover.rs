//! `cutover` and `rollback`: a change of runner in `agent.md`, which the supervisor takes up
//! between two turns. The trace and the inbox are not touched, so history and queue carry over.
//!
//! Each switch is noted before it is made and confirmed after, so a rerun can finish what a kill cut short.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::plan::{Plan, is_on_pi};
use super::{models_file, preflight, say};
use crate::agentd::client::change;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::{Edit, Spec};
use crate::common::{files, json};
use crate::compat::runner;
use crate::sys;
use crate::trace::read;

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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToAgent,
    ToPi,
}

/// The latest switch of one agent.
#[derive(Serialize, Deserialize)]
struct Switch {
    direction: Direction,
    before: Vec<Edit>,
    after: Vec<Edit>,
    /// The id of the model that the new runner must report.
    model: Option<String>,
    confirmed: bool,
}

impl Switch {
    fn path(folder: &Folder) -> PathBuf {
        folder.path.join("switch.json")
    }

    fn read(folder: &Folder) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::path(folder)).ok()?).ok()
    }

    fn save(&self, folder: &Folder) -> Result<()> {
        files::save(&Self::path(folder), &json::line(self))
    }
}

enum Standing {
    Arrived,
    /// `agent.md` has changed, but nobody has seen the new runner come up.
    Unconfirmed(Switch),
    ToMove(Spec),
}

fn standing(folder: &Folder, direction: Direction) -> Result<Standing> {
    let spec = Spec::read(folder)?;
    if is_on_pi(&spec) != (direction == Direction::ToPi) {
        return Ok(Standing::ToMove(spec));
    }
    Ok(Switch::read(folder)
        .filter(|switch| switch.direction == direction && !switch.confirmed)
        .map_or(Standing::Arrived, Standing::Unconfirmed))
}

/// Returns whether every agent moved.
pub async fn main(options: Options, direction: Direction) -> Result<bool> {
    files::create_private_dir(&files::state_dir()?)?;
    let lock = files::open_private(&files::state_dir()?.join("migration.lock"))?;
    ensure!(
        sys::lock::try_take(&lock)?,
        "another cutover or rollback is running"
    );
    let mut folders = options
        .names
        .iter()
        .map(|name| Folder::existing(name))
        .collect::<Result<Vec<_>>>()?;
    if folders.is_empty() {
        folders = Folder::all()?;
        // An agent that was never on pi has nothing to roll back to, unless it is named.
        folders.retain(|folder| {
            !matches!(standing(folder, direction), Ok(Standing::Arrived))
                && (direction == Direction::ToAgent || Switch::read(folder).is_some())
        });
    }
    folders.truncate(options.canary.unwrap_or(usize::MAX));
    if folders.is_empty() {
        say("no agent has to move")?;
    }
    let mut all_moved = true;
    for folder in &folders {
        let moved = move_one(folder, direction, options.dry_run).await;
        all_moved &= moved.is_ok();
        say(format_args!(
            "{}: {}",
            folder.name,
            moved.unwrap_or_else(|error| format!("refused: {error:#}"))
        ))?;
    }
    Ok(all_moved)
}

async fn move_one(folder: &Folder, direction: Direction, dry_run: bool) -> Result<String> {
    let target = if direction == Direction::ToAgent {
        crate::runner::NAME
    } else {
        runner::NAME
    };
    let spec = match standing(folder, direction)? {
        Standing::Arrived => {
            return Ok(format!(
                "already on {}",
                if direction == Direction::ToPi {
                    target
                } else {
                    "another runner than pi"
                }
            ));
        }
        Standing::Unconfirmed(_) if dry_run => {
            return Ok(format!("would finish its move to {target}"));
        }
        Standing::Unconfirmed(switch) => {
            return confirm(folder, switch)
                .await
                .map(|()| format!("now on {target}"));
        }
        Standing::ToMove(spec) => spec,
    };
    let (after, model, checked) = if direction == Direction::ToAgent {
        let plan = Plan::make(folder, &spec)?;
        let compared = preflight::compare(&folder.trace(), &plan).await?;
        let name = if dry_run {
            plan.entry.name.clone()
        } else {
            models_file::add(&plan.models_file()?, &plan.entry)?
        };
        let after = [
            ("runner", Some(plan.runner)),
            ("provider", plan.entry.provider),
            ("model", Some(name)),
            ("base_url", plan.entry.base_url),
            ("thinking", Some(plan.thinking.into())),
        ];
        (
            after
                .map(|(key, value)| (key.into(), value.map(Into::into)))
                .into(),
            Some(plan.model.id),
            format!("; {compared}"),
        )
    } else {
        (way_back(folder, &spec), None, String::new())
    };
    if dry_run {
        return Ok(format!("would move to {target}{checked}"));
    }
    let before = after
        .iter()
        .map(|(key, _): &Edit| (key.clone(), spec.get(key)))
        .collect();
    let switch = Switch {
        direction,
        before,
        after,
        model,
        confirmed: false,
    };
    switch.save(folder)?;
    change::write(folder, &switch.after)?;
    confirm(folder, switch).await.map(|()| {
        format!(
            "now on {target}{checked}{}",
            if folder.is_alive() {
                ""
            } else {
                "; it is stopped, so the new runner is untried"
            }
        )
    })
}

/// The settings that the agent had under pi. A model or a level chosen since then stays.
fn way_back(folder: &Folder, spec: &Spec) -> Vec<Edit> {
    let (on_pi, on_agent) = match Switch::read(folder) {
        Some(Switch {
            direction: Direction::ToAgent,
            before,
            after,
            ..
        }) => (before, after),
        Some(Switch { before, after, .. }) => (after, before),
        None => return vec![("runner".into(), Some(runner::NAME.into()))],
    };
    let unchanged =
        |key: &String| key == "runner" || on_agent.contains(&(key.clone(), spec.get(key)));
    on_pi
        .into_iter()
        .filter(|(key, _)| unchanged(key))
        .collect()
}

/// Waits for the turn to end and the new runner to come up, and restores the old one if it does not.
async fn confirm(folder: &Folder, mut switch: Switch) -> Result<()> {
    let came_up = change::until_applied(folder).await.and_then(|()| {
        let running = read::session(&folder.trace(), None)?
            .map(|session| session.configuration.model)
            .filter(|_| folder.is_alive());
        let mismatch = running
            .zip(switch.model.as_ref())
            .filter(|(running, wanted)| running != *wanted);
        mismatch.map_or(Ok(()), |(running, wanted)| {
            Err(anyhow::anyhow!("it runs {running} and not {wanted}"))
        })
    });
    if let Err(error) = came_up {
        change::write(folder, &switch.before)?;
        let restored = change::until_applied(folder).await.map_or_else(
            |error| format!("is back in agent.md, but fails too ({error:#})"),
            |()| "is restored".into(),
        );
        return Err(error.context(format!(
            "the new runner did not come up, and the old one {restored}"
        )));
    }
    switch.confirmed = true;
    switch.save(folder)
}
