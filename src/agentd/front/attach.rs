//! `agentd attach`: the live conversation, with a line to type in. Leaving does not stop the agent.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use super::views::conversation::Conversation;
use super::views::logs;
use crate::agentd::client::feed::Feed;
use crate::agentd::client::{answers, approval, mail};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::{Queue, ledger};
use crate::common::colour::Colour;
use crate::editor::{Editor, HISTORY_LENGTH, Typed};
use crate::sys::signals::{Signal, Signals};

const EARLIER_ENTRIES: usize = 20;
const HELP: &str =
    "Enter queues a prompt. /steer TEXT, /cancel, /approve, /deny [REASON]. Ctrl-D leaves.";

pub async fn main(folder: &Folder) -> Result<()> {
    folder.refuse_from_inside("attach to it")?;
    let start = logs::start_of_last(&folder.trace(), EARLIER_ENTRIES, false)?;
    let feed = Feed::open(folder, start).await?;
    if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        converse(folder, feed).await
    } else {
        watch(feed).await
    }
}

async fn watch(mut feed: Feed) -> Result<()> {
    let mut conversation = Conversation::default();
    loop {
        let event = tokio::select! {
            event = feed.next() => event?,
            () = crate::sys::stdio::stdout_abandoned() => None,
        };
        let Some(event) = event else { return Ok(()) };
        std::io::stdout().write_all(conversation.show(event).as_bytes())?;
    }
}

async fn converse(folder: &Folder, mut feed: Feed) -> Result<()> {
    let signals = Signals::catch(&[Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT])?;
    let mut conversation = Conversation::default();
    while let Some(event) = feed.next_recorded()? {
        std::io::stdout().write_all(conversation.show(event).as_bytes())?;
    }
    let greeting = answers::hold_up(folder).into_iter().chain([HELP.into()]);
    for line in greeting {
        writeln!(std::io::stdout(), "{}", Colour::Dim.on(&line))?;
    }
    let history = ledger::latest_texts(&folder.inbox(), HISTORY_LENGTH)?;
    let (mut editor, mut above) = Editor::with_output_above(history)?;
    loop {
        let shown = tokio::select! {
            biased;
            signal = signals.next() => match signal {
                Signal::SIGINT => continue,
                _ => return Ok(()),
            },
            typed = editor.next() => match typed? {
                Typed::End => return Ok(()),
                Typed::Interrupt => remark(Some(HELP.into())),
                Typed::Line(line) => {
                    let obeyed = obey(folder, line, &mut conversation).await;
                    remark(obeyed.unwrap_or_else(|error| Some(format!("{error:#}"))))
                }
            },
            event = feed.next() => match event? {
                Some(event) => conversation.show(event),
                None => return Ok(()),
            },
        };
        if !shown.is_empty() {
            above.print(shown)?;
        }
    }
}

fn remark(words: Option<String>) -> String {
    words
        .map(|words| Colour::Dim.on(&words) + "\n")
        .unwrap_or_default()
}

/// Whether the line is more likely meant for us than for the model.
fn is_slip(line: &str, conversation: &Conversation) -> bool {
    let line = line.trim().to_lowercase();
    let word = line.split_whitespace().next().unwrap_or_default();
    let is_misspelt = |command: &&str| strsim::osa_distance(command, word) == 1;
    let is_bare_answer = ["y", "yes", "n", "no"].contains(&&*line);
    (word.starts_with('/')
        && ["/approve", "/deny", "/cancel", "/steer"]
            .iter()
            .any(is_misspelt))
        || (is_bare_answer && conversation.has_waiting_call())
}

/// Returns what to tell the person, if anything. A line that is no command of ours is a prompt.
async fn obey(
    folder: &Folder,
    line: String,
    conversation: &mut Conversation,
) -> Result<Option<String>> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
    match word {
        _ if line.trim().is_empty() => {}
        "/help" => return Ok(Some(HELP.into())),
        "/cancel" => {
            let cancelled = mail::cancel(folder, None).await?;
            return Ok(cancelled
                .is_none()
                .then(|| "there is nothing to cancel".into()));
        }
        "/approve" | "/deny" => {
            // Only the call that is on the screen may be answered.
            let shown = conversation.take_waiting_call().unwrap_or_default();
            approval::answer(folder, word == "/approve", rest.into(), Some(&shown)).await?;
        }
        "/exit" | "/quit" => return Ok(Some("Ctrl-D leaves.".into())),
        _ if is_slip(&line, conversation) => return Ok(Some(format!("Not sent. {HELP}"))),
        "/steer" => _ = mail::send(folder, rest.into(), true, None).await?,
        _ => {
            let ahead = Queue::read(&folder.inbox())?.open.len();
            let n = mail::send(folder, line.clone(), false, None).await?;
            let hold_up = answers::hold_up(folder);
            if ahead > 0 || hold_up.is_some() {
                let why = hold_up.unwrap_or(format!("behind {ahead}"));
                return Ok(Some(format!("queued as prompt {n}; {why}")));
            }
            conversation.has_shown_prompt(line);
        }
    }
    Ok(None)
}
