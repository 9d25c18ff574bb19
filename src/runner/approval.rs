//! How a person answers for a call: on the terminal, or under `agentd` by a file beside the trace.
//!
//! A confined tool has no terminal and cannot write that file, so it can never answer.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::sys::termios::{FlushArg, tcflush};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

use super::turn::Consent;
use crate::common::{files, json, text};
use crate::trace::ToolCall;

/// It names its call in full, so that it can never pass for the answer to another.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub turn: u64,
    pub call: ToolCall,
    pub is_approved: bool,
    pub reason: String,
    /// The question has been withdrawn, so this is no person's answer.
    #[serde(default)]
    pub has_expired: bool,
}

impl Answer {
    /// The file is removed whatever it holds, as the supervisor signals for as long as it is there.
    pub fn take(file: &Path) -> Option<Self> {
        let written = std::fs::read(file).ok()?;
        let _ = std::fs::remove_file(file);
        serde_json::from_slice(&written).ok()
    }

    pub fn save(&self, file: &Path) -> anyhow::Result<()> {
        files::save(file, &json::line(self))
    }
}

pub fn answer_file(trace: &Path) -> PathBuf {
    trace.with_file_name("approval.json")
}

/// For a question that the runner has not recorded. One of each kind may be open at once.
pub fn unrecorded_answer_file(trace: &Path) -> PathBuf {
    trace.with_file_name("answer.json")
}

pub fn from_file(trace: &Path, turn: u64, call: &ToolCall) -> Consent {
    match Answer::take(&answer_file(trace)) {
        Some(answer) if answer.turn != turn || answer.call != *call => Consent::Pending,
        Some(answer) if answer.has_expired => Consent::NobodyToAsk,
        Some(answer) if answer.is_approved => Consent::Given,
        Some(answer) => Consent::Withheld(answer.reason),
        None => Consent::Pending,
    }
}

/// The whole call, as a person reads it.
pub fn describe(call: &ToolCall) -> String {
    text::printable(&format!("{} {:#}", call.tool_name, call.tool_args)).into()
}

/// Stdin may be a pipe, so this opens the terminal itself.
pub async fn from_terminal(call: &ToolCall, reason: &str) -> Consent {
    if !io::stderr().is_terminal() {
        return Consent::NobodyToAsk;
    }
    let question = format!(
        "{}\n{}\nAllow it? Type y, or n and any reason: ",
        text::printable(reason),
        describe(call)
    );
    let Ok(typed) = ask(question.trim_start()).await else {
        return Consent::NobodyToAsk;
    };
    let (word, rest) = typed
        .trim()
        .split_once([' ', ','])
        .unwrap_or((typed.trim(), ""));
    match &*word.to_lowercase() {
        "y" | "yes" if rest.is_empty() => Consent::Given,
        "n" | "no" => Consent::Withheld(rest.trim().into()),
        _ => Consent::Withheld(typed.trim().into()),
    }
}

async fn ask(question: &str) -> io::Result<String> {
    let terminal = OpenOptions::new()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open("/dev/tty")?;
    // What was typed before the question is no answer to it.
    tcflush(&terminal, FlushArg::TCIFLUSH)?;
    io::stderr().write_all(question.as_bytes())?;
    let mut line = [0; 4096];
    let terminal = crate::sys::register(terminal.into(), Interest::READABLE)?;
    let count = terminal
        .async_io(Interest::READABLE, |fd| {
            Ok(nix::unistd::read(fd, &mut line)?)
        })
        .await?;
    Ok(text::decode(line[..count].into()))
}
