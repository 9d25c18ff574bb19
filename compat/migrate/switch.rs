//! A change of runner in `agent.md`, which the supervisor takes up between two turns. The trace and
//! the inbox are not touched, so history and queue carry over.
//!
//! Each switch is noted before it is made and confirmed after, so a rerun can finish what a kill cut short.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};

use super::current;
use crate::agentd::client::change;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::{Edit, Spec};
use crate::common::{files, json};
use crate::compat::pi::agent_settings;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::setup::Setup;
use crate::compat::runner;
use crate::settings::Settings;
use crate::trace::read;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToAgent,
    ToPi,
}

/// The latest switch of one agent.
#[derive(Serialize, Deserialize)]
pub struct Switch {
    direction: Direction,
    before: Vec<Edit>,
    after: Vec<Edit>,
    /// The id of the model that the new runner must report.
    model: Option<String>,
    confirmed: bool,
    /// The operator has asked for the host, so only a cutover by name takes the agent off it.
    #[serde(default)]
    pub is_by_choice: bool,
}

impl Switch {
    pub fn new(direction: Direction, spec: &Spec, after: Vec<Edit>, model: Option<String>) -> Self {
        let old = |(key, _): &Edit| (key.clone(), spec.get(key));
        Self {
            direction,
            before: after.iter().map(old).collect(),
            after,
            model,
            confirmed: false,
            is_by_choice: false,
        }
    }

    /// To `pi-runner`, with the settings that the agent had there. A model or a level chosen since then stays.
    pub fn back(folder: &Folder, spec: &Spec) -> Result<Self> {
        let on_runner = |line: &str| {
            let runner = current::with_adapter(line, runner::NAME)?;
            anyhow::Ok(("runner".to_owned(), Some(runner.into())))
        };
        let (on_pi, on_agent) = match Self::read(folder) {
            _ if current::adapter_of(spec).is_some() => {
                (vec![on_runner(&spec.runner())?], Vec::new())
            }
            Some(last) if last.direction == Direction::ToAgent => (last.before, last.after),
            Some(last) => (last.after, last.before),
            None => (vec![on_runner(runner::NAME)?], Vec::new()),
        };
        ensure_line_is_unedited(spec, &on_agent)?;
        let mut edits = Vec::new();
        for (key, value) in on_pi {
            if key == "runner" {
                edits.push(on_runner(json::string(&value.unwrap_or_default()))?);
            } else if on_agent.contains(&(key.clone(), spec.get(&key))) {
                edits.push((key, value));
            }
        }
        let keeps_model = edits.iter().all(|(key, _)| key != "model");
        if let Some(name) = spec
            .get("model")
            .filter(|_| keeps_model && !on_agent.is_empty())
        {
            ensure_pi_knows(json::string(&name), folder, spec)?;
            // The name has its provider.
            edits.retain(|(key, _)| key != "provider");
        }
        ensure_runner_takes(spec, &edits)?;
        Ok(Self::new(Direction::ToPi, spec, edits, None))
    }

    fn path(folder: &Folder) -> PathBuf {
        folder.path.join("switch.json")
    }

    pub fn read(folder: &Folder) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::path(folder)).ok()?).ok()
    }

    /// One that has changed `agent.md`, though nobody has seen the new runner come up.
    pub fn unconfirmed(folder: &Folder, spec: &Spec, direction: Direction) -> Option<Self> {
        let runner = ("runner".to_owned(), spec.get("runner"));
        Self::read(folder).filter(|switch| {
            switch.direction == direction && !switch.confirmed && switch.after.contains(&runner)
        })
    }

    fn save(&self, folder: &Folder) -> Result<()> {
        files::save(&Self::path(folder), &json::line(self))
    }

    pub async fn make(self, folder: &Folder) -> Result<()> {
        self.save(folder)?;
        change::write(folder, &self.after)?;
        self.confirm(folder).await
    }

    /// Waits for the turn to end and the new runner to come up, and restores the old one if it does not.
    pub async fn confirm(mut self, folder: &Folder) -> Result<()> {
        let Err(error) = self.await_runner(folder).await else {
            self.confirmed = true;
            return self.save(folder);
        };
        change::write(folder, &self.before)?;
        let fate = match change::until_applied(folder).await {
            Ok(()) => "is restored".into(),
            Err(error) => format!("is back in agent.md, but fails too ({error:#})"),
        };
        Err(error.context(format!(
            "the new runner did not come up, and the old one {fate}"
        )))
    }

    async fn await_runner(&self, folder: &Folder) -> Result<()> {
        change::until_applied(folder).await?;
        let session = read::session(&folder.trace(), None)?.filter(|_| folder.is_alive());
        let running = session.map(|session| session.configuration.model);
        match running.zip(self.model.as_ref()) {
            Some((running, wanted)) if running != *wanted => {
                bail!("it runs {running} and not {wanted}")
            }
            _ => Ok(()),
        }
    }
}

/// A flag that was added since the cutover may confine the agent, and would be dropped.
fn ensure_line_is_unedited(spec: &Spec, on_agent: &[Edit]) -> Result<()> {
    let Some((_, Some(written))) = on_agent.iter().find(|(key, _)| key == "runner") else {
        return Ok(());
    };
    let written = shlex::split(json::string(written)).unwrap_or_default();
    let mut added = shlex::split(&spec.runner()).unwrap_or_default();
    let names_sandbox = |words: &[String]| words.iter().any(|word| word == "--sandbox");
    ensure!(
        names_sandbox(&added) || !names_sandbox(&written),
        "pi-runner has no sandbox; to give that up, first put --sandbox off back in the runner line"
    );
    added.retain(|word| !written.contains(word));
    ensure!(
        added.is_empty(),
        "pi-runner would lose what its runner line has gained since the cutover; first take out: {}",
        added.join(" ")
    );
    Ok(())
}

/// pi would take any other name for a pattern, which may match another provider's model.
fn ensure_pi_knows(name: &str, folder: &Folder, spec: &Spec) -> Result<()> {
    let setup = Setup::load(
        Default::default(),
        current::environment(folder),
        spec.cwd()?,
    )?;
    let provider = spec.get("provider").unwrap_or_default();
    let (provider, id) = name
        .split_once('/')
        .unwrap_or((json::string(&provider), name));
    ensure!(
        Registry::load(&setup)?.find(&setup, provider, id).is_some(),
        "pi has no model {name}; first set model to one that both know as PROVIDER/ID"
    );
    Ok(())
}

/// A stopped agent would otherwise fail only at its next start.
fn ensure_runner_takes(spec: &Spec, edits: &[Edit]) -> Result<()> {
    for (key, value) in spec.settings.fields() {
        let alone = agent_settings::given(serde_json::json!({key: value}))?;
        let words = [vec![runner::NAME.into()], alone.to_flags::<Settings>()].concat();
        let is_edited = edits.iter().any(|(edited, _)| edited == key);
        ensure!(
            is_edited || runner::Flags::try_parse_from(words).is_ok(),
            "pi-runner lacks the setting {key}; `agentd set NAME {key}=` removes it"
        );
    }
    Ok(())
}
