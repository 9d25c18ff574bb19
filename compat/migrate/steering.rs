//! The bridge from the old steering file to `agentd send --steer`.
//!
//! The file is first renamed, so that later writers start a new one, and is read once no writer has
//! it open. Its new name is the prompt's key: after a crash it is sent again, and queued only once.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::agentd::client::mail;
use crate::agentd::store::folder::{Folder, names_in};
use crate::common::frames::MAX_PROMPT;
use crate::common::{files, text};
use crate::compat::usage;
use crate::sys::stdio::note;
use crate::sys::watch::Watch;

/// A writer may have been in the middle of opening the file. What it adds within this time counts.
const GRACE: Duration = Duration::from_secs(1);

pub async fn bridge(file: &Path, agent: &Folder) -> Result<()> {
    let file = std::path::absolute(file)?;
    let folder = files::parent(&file);
    let prefix = format!(".{}.taken-", file.file_name().unwrap_or_default().display());
    let watch = Watch::new([folder])?;
    usage::mark(usage::STEERING, &file);
    super::say(format_args!(
        "steering {} from {}",
        agent.name,
        file.display()
    ))?;
    let mut emptied: Vec<(Instant, File)> = Vec::new();
    loop {
        let taken = folder.join(format!(
            "{prefix}{:020}",
            jiff::Timestamp::now().as_nanosecond()
        ));
        std::fs::rename(&file, taken).or_else(|error| {
            if error.kind() == std::io::ErrorKind::NotFound {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        for name in names_in(folder)
            .into_iter()
            .filter(|name| name.starts_with(&prefix))
        {
            let path = folder.join(&name);
            if is_open_elsewhere(&path)? {
                continue;
            }
            let taken = File::open(&path)?;
            if steer(agent, &taken, Some(name)).await? {
                std::fs::remove_file(&path)?;
                emptied.push((Instant::now() + GRACE, taken));
            } else {
                std::fs::rename(
                    &path,
                    file.with_added_extension(format!("refused-{}", files::new_run_id())),
                )?;
            }
            usage::mark(usage::STEERING, &file);
        }
        for (_, taken) in emptied
            .extract_if(.., |(until, _)| *until <= Instant::now())
            .collect::<Vec<_>>()
        {
            steer(agent, &taken, None).await?;
        }
        match emptied.first() {
            Some((until, _)) => tokio::time::timeout_at(*until, watch.changed())
                .await
                .unwrap_or(Ok(()))?,
            None => watch.changed().await?,
        }
    }
}

/// Sends what is unread in the file. Returns false for text that no agent would take.
async fn steer(agent: &Folder, file: &File, key: Option<String>) -> Result<bool> {
    let mut bytes = Vec::new();
    file.take(MAX_PROMPT as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_PROMPT {
        note(format_args!(
            "agent-migrate: {}; it is kept beside the steering file",
            crate::common::frames::too_long("a message")
        ));
        return Ok(false);
    }
    let message = text::decode(bytes)
        .trim_start_matches('\u{feff}')
        .trim()
        .replace("\r\n", "\n");
    if !message.is_empty() {
        mail::send(agent, message, true, key).await?;
    }
    Ok(true)
}

fn is_open_elsewhere(path: &Path) -> Result<bool> {
    let file = path.metadata()?;
    let descriptors = std::fs::read_dir("/proc")?.flatten().flat_map(|process| {
        process
            .path()
            .join("fd")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
    });
    // A descriptor's link has the owner's write bit if it is open for writing.
    let mut writers = descriptors.filter(|link| {
        link.path()
            .read_link()
            .is_ok_and(|target| target.file_name() == path.file_name())
    });
    Ok(writers.any(|link| {
        link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && link
                .path()
                .metadata()
                .is_ok_and(|open| open.ino() == file.ino())
    }))
}
