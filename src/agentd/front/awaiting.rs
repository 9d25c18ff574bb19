//! `agentd wait` and `send --wait`: prints the answer, and makes the exit status tell the outcome.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::agentd::client::answers::{self, Answer};
use crate::agentd::client::runs;
use crate::agentd::store::folder::{Folder, Target};
use crate::agentd::store::inbox::Done;
use crate::common::{json, text};
use crate::program::misuse;
use crate::sys::stdio::note;

const TIMED_OUT: u8 = 124;
const MOST_LISTED: usize = 10;

/// Returns the exit status.
pub async fn wait(
    name: &str,
    n: Option<u64>,
    timeout: Option<Duration>,
    out: &mut impl Write,
) -> Result<u8> {
    let mut has_explained = false;
    let mut explain_once = |cause: String| {
        if !std::mem::replace(&mut has_explained, true) {
            note(format_args!("agentd: {cause}"));
        }
    };
    let waiting = async {
        match (Target::named(name)?, n) {
            (Target::Run(_), Some(_)) => Err(misuse(anyhow!(
                "{name} is a run, which has no numbered prompts"
            ))),
            (Target::Run(trace), None) => print(runs::wait(&trace).await?, out),
            (Target::Agent(folder), Some(n)) => {
                print(answers::wait(&folder, n, &mut explain_once).await?, out)
            }
            (Target::Agent(folder), None) => Ok(list(
                &folder,
                answers::wait_for_all(&folder, &mut explain_once).await?,
            )),
        }
    };
    tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting)
        .await
        .unwrap_or_else(|_| {
            let n = n.map(|n| format!(" {n}")).unwrap_or_default();
            note(format_args!(
                "agentd: not done yet; `agentd wait {name}{n}` waits on"
            ));
            Ok(TIMED_OUT)
        })
}

fn print(answer: Answer, out: &mut impl Write) -> Result<u8> {
    if let Some(error) = answer.error {
        note(format_args!(
            "agentd: {}: {error}",
            json::name(&answer.outcome)
        ));
    }
    if let Some(response) = answer.response {
        let response = response.trim_end_matches('\n');
        let is_terminal = io::stdout().is_terminal();
        writeln!(
            out,
            "{}",
            if is_terminal {
                text::printable(response)
            } else {
                response.into()
            }
        )?;
    }
    Ok(answer.outcome.exit_status())
}

/// Returns the exit status of the first.
fn list(folder: &Folder, gone_wrong: Vec<Done>) -> u8 {
    let status = gone_wrong
        .first()
        .map_or(0, |first| first.outcome.exit_status());
    let unlisted = gone_wrong.len().saturating_sub(MOST_LISTED);
    for done in gone_wrong.into_iter().take(MOST_LISTED) {
        let heading = format!("prompt {} {}", done.n, json::name(&done.outcome));
        let error = answers::answer(folder, done)
            .ok()
            .and_then(|answer| answer.error);
        note(format_args!(
            "agentd: {heading}: {}",
            error.as_deref().unwrap_or("its trace is gone")
        ));
    }
    if unlisted > 0 {
        note(format_args!("agentd: and {unlisted} more"));
    }
    status
}
