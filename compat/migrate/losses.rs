//! What `agent` alone will do otherwise than pi, though no request shows it. Each is one sentence.

use anyhow::{Result, bail, ensure};

use crate::common::json::string;
use crate::compat::pi::commands::Commands;
use crate::compat::pi::model::Model;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::setting_names::Review;
use crate::compat::pi::setup::Setup;
use crate::provider::entries::Entry;

/// Fails on one that is unknown and not `ignored`, as it might matter.
pub fn of_settings(setup: &Setup, ignored: &[String]) -> Result<Vec<String>> {
    if let Some(flag) = setup.flags.unknown.first() {
        bail!("PI_COMMAND has the flag {flag}, which we lack; remove it, or pass --host");
    }
    let mut review = Review::of(setup);
    for name in review.unknown {
        ensure!(
            ignored.contains(&name),
            "pi's setting {name} is unknown here; \
             pass --ignore-setting {name} to go on without it, or --host to keep it"
        );
        let sentence = format!("pi's setting {name} is ignored");
        review.differences.push(sentence);
    }
    Ok(review.differences)
}

pub fn of_commands(setup: &Setup) -> Option<String> {
    let listed = Commands::discover(setup).list();
    let names = listed
        .iter()
        .map(|command| format!("/{}", string(&command["name"])));
    let names = names.collect::<Vec<_>>().join(", ");
    (!names.is_empty())
        .then(|| format!("a prompt that begins with one of these is no longer expanded: {names}"))
}

pub fn of_model(setup: &Setup, registry: &Registry, model: &Model, entry: &Entry) -> Vec<String> {
    let mut losses = vec![format!(
        "the setting model now names an entry of models.yaml, such as {}",
        entry.name
    )];
    let mut at_each_level = model
        .levels()
        .into_iter()
        .flat_map(|level| registry.entry(setup, model, level));
    if at_each_level.any(|other| other.body != entry.body) {
        losses.push(
            "the entry's body is for the present thinking level; edit it if you change that".into(),
        );
    }
    losses
        .push("tools get no variable that holds a provider's key, unless keep_env names it".into());
    losses
}

pub fn of_files(setup: &Setup, runner: &[String]) -> Option<String> {
    let folder = setup.agent_dir.display().to_string();
    let is_read = runner.iter().any(|word| word.contains(&folder));
    is_read.then(|| format!("its runner names files in {folder}, and does not start without them"))
}
