//! Puts prompts into an agent's queue, and cancels them.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::reset::recover_if_stopped;
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::inbox::{self, Queue, ledger};
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::Spec;
use crate::common::secrets::{Environment, SHORTEST_KEY, Secrets};
use crate::common::text;
use crate::driver;
use crate::program::misuse;
use crate::runner::known_keys;
use crate::settings::Settings;

/// Returns the prompt's number once it is safe on disk.
pub async fn send(
    folder: &Folder,
    prompt: String,
    steer: bool,
    key: Option<String>,
) -> Result<u64> {
    if key.as_deref().is_some_and(text::is_blank) {
        // An unset variable gives this, and all such prompts would count as one.
        return Err(misuse(anyhow!("the key is empty")));
    }
    let prompt = masked(driver::frameable(prompt).map_err(misuse)?, folder);
    let n = inbox::add(&folder.inbox(), prompt, steer, key).await?;
    let subscription = Subscription::open(folder, Request::Look).await;
    if steer {
        subscription.acknowledged().await;
    }
    Ok(n)
}

/// The inbox is kept for good, so it gets none of the keys that we or the agent know of.
fn masked(prompt: String, folder: &Folder) -> String {
    if prompt.len() < SHORTEST_KEY {
        return prompt;
    }
    known_secrets(folder).mask(prompt).into_owned()
}

pub fn known_secrets(folder: &Folder) -> Secrets {
    let settings = Spec::read(folder).and_then(|spec| {
        let given = spec
            .settings
            .clone()
            .with_paths_from::<Settings>(&spec.cwd()?);
        given.to_group::<Settings>()
    });
    let (models_file, server_files) = settings
        .map(|settings| (settings.models_file, settings.mcp))
        .unwrap_or_default();
    let server_files: Vec<PathBuf> = server_files.into_iter().map(PathBuf::from).collect();
    let known_in = |environment: &Environment| {
        known_keys::secrets_of(
            environment,
            models_file.as_deref().map(Path::new),
            &server_files,
        )
    };
    let supervisor = Report::read(folder)
        .supervisor_pid
        .filter(|_| folder.is_alive());
    let mut secrets = known_in(&Environment::own());
    if let Some(environment) = supervisor.and_then(Environment::of_process) {
        secrets.add_keys_of(&known_in(&environment));
    }
    secrets
}

/// Queues prompt `n` again, and returns its new number.
pub async fn retry(folder: &Folder, n: u64) -> Result<u64> {
    ensure_sent(folder, n)?;
    if Queue::read(&folder.inbox())?.open.contains_key(&n) {
        bail!(Refusal::Conflict(format!("prompt {n} has yet to end")));
    }
    let prompt = ledger::text_of(&folder.inbox(), n)?.unwrap_or_default();
    send(folder, prompt, false, None).await
}

/// Returns the number of the prompt that was cancelled, if one was still open.
pub async fn cancel(folder: &Folder, n: Option<u64>) -> Result<Option<u64>> {
    if let Some(n) = n {
        ensure_sent(folder, n)?;
    }
    let mut queue = Queue::read(&folder.inbox())?;
    let cancelled = queue.cancel(n).await?;
    if queue.running_is_cancelled() && !folder.is_alive() {
        recover_if_stopped(folder).await?;
    }
    Subscription::open(folder, Request::Look)
        .await
        .acknowledged()
        .await;
    Ok(cancelled)
}

pub(super) fn ensure_sent(folder: &Folder, n: u64) -> Result<()> {
    if !(1..=inbox::latest(&folder.inbox())?).contains(&n) {
        bail!(Refusal::Missing(format!(
            "{} has no prompt {n}",
            folder.name
        )));
    }
    Ok(())
}
