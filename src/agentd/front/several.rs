//! `start`, `stop` and `restart` for several agents at once.

use anyhow::Result;
use futures_util::StreamExt;

use super::cli::Agents;
use crate::agentd::store::folder::Folder;
use crate::program::is_misuse;
use crate::sys::stdio::note;

/// Each takes a few descriptors.
const MOST_AT_ONCE: usize = 128;

/// A wrong name fails before anything is done.
pub fn named(agents: &Agents, find: fn(&str) -> Result<Folder>) -> Result<Vec<Folder>> {
    if agents.all {
        return Folder::all();
    }
    let mut names = agents.names.clone();
    names.sort();
    names.dedup();
    let folders: Result<Vec<Folder>> = names.iter().map(|name| find(name)).collect();
    if folders.is_err() && names.len() > 1 {
        note("agentd: nothing was done, as a name is wrong");
    }
    folders
}

/// One that fails or takes long holds up no other. Returns the exit status.
pub async fn each(folders: &[Folder], act: impl AsyncFn(&Folder) -> Result<()>) -> Result<u8> {
    if let [folder] = folders {
        return act(folder).await.map(|()| 0);
    }
    let acts = futures_util::stream::iter(folders).map(async |folder| (folder, act(folder).await));
    let mut acts = acts.buffer_unordered(MOST_AT_ONCE);
    let mut status = 0;
    while let Some((folder, acted)) = acts.next().await {
        if let Err(error) = acted {
            let cause = format!("{error:#}");
            let cause = cause
                .strip_prefix(&format!("{}: ", folder.name))
                .unwrap_or(&cause);
            note(format_args!("agentd: {}: {cause}", folder.name));
            status = status.max(if is_misuse(&error) { 2 } else { 1 });
        }
    }
    Ok(status)
}
