//! The shim for a set-up that needs pi's own code. The host speaks the protocol, and `agent` runs the turns.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::dialect::{Dialect, Snapshots};
use super::output::Output;
use crate::common::files;
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::common::json::{self, string};
use crate::compat::host::{Bridge, LINK_VARIABLE, Notice, Options};
use crate::compat::node;
use crate::compat::pi::flags::Flags;
use crate::compat::pi::needs::Need;
use crate::compat::pi::program;
use crate::sys::pipes::Pipes;
use crate::sys::process::{self, Tether};
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::Stdin;

struct Relay {
    pi: Pipes,
    out: Output,
    is_rpc: bool,
    snapshots: Snapshots,
    /// The id of the question whose answer tells whether pi is idle. It is set from a `shutdown` on.
    question: Option<String>,
}

pub async fn run(need: &Need, flags: &Flags, out: Output, signals: &Signals) -> Result<u8> {
    let advice = || {
        format!(
            "{need} needs pi's own code. Set PI_COMMAND to pi 1.11, or pass --no-extensions to go on without extensions"
        )
    };
    ensure!(
        files::env(LINK_VARIABLE).is_none(),
        "PI_COMMAND, or pi on PATH, is the shim itself. {}",
        advice()
    );
    let mut command = command()?;
    let options = Options {
        deltas: flags.deltas,
        ..Options::default()
    };
    let mut bridge = Bridge::start(options, &mut command)?;
    process::adopt_orphans()?;
    let _tether = Tether::tie(&mut command)?;
    let mut relay = Relay {
        pi: Pipes::spawn(command).with_context(advice)?,
        out,
        is_rpc: flags.is_rpc(),
        snapshots: Snapshots::default(),
        question: None,
    };
    let served = relay.serve(&mut bridge, signals).await;
    let status = relay.pi.wait().await?;
    bridge.close(|printed| relay.out.relay(printed)).await;
    relay.out.stdout.flush().await;
    relay.out.stdout.finish().await?;
    Ok(served?.unwrap_or(status.code().map_or(1, |code| code as u8)))
}

/// pi gets our own arguments, but for those that it does not know.
fn command() -> Result<Command> {
    let words = program::command_words(files::env("PI_COMMAND").as_deref())?;
    let (program, own_flags) = program::split(&words);
    let mut command = Command::new(&program[0]);
    command
        .args(&program[1..])
        .args(node::flags_for(&["host.ts"])?)
        .args(own_flags);
    if files::env("PI_SHIM_NO_EXTENSIONS").as_deref() == Some("1") {
        command.arg("--no-extensions");
    }
    let mut arguments = std::env::args().skip(1);
    while let Some(word) = arguments.next() {
        match &*word {
            "--emit" => drop(arguments.next()),
            "--deltas" => {}
            _ if word.starts_with("--emit=") => {}
            // pi does not read `--flag=value` for its own flags.
            _ if let Some((flag, value)) = word.split_once('=')
                && Flags::has(flag) =>
            {
                command.args([flag, value]);
            }
            _ => drop(command.arg(word)),
        }
    }
    Ok(command)
}

impl Relay {
    /// Returns the exit status, if a signal has decided it.
    async fn serve(&mut self, bridge: &mut Bridge, signals: &Signals) -> Result<Option<u8>> {
        let is_read = self.is_rpc || !std::io::IsTerminal::is_terminal(&std::io::stdin());
        let mut lines = is_read.then(|| Frames::new(Stdin::default(), b'\n', MAX_PROMPT));
        let mut status = None;
        loop {
            let stdout = self.out.stdout.clone();
            if lines.is_none() && self.question.is_none() {
                self.pi.end_input();
            }
            let has_room = !stdout.is_backed_up() || status.is_some();
            tokio::select! {
                biased;
                signal = signals.next() => {
                    status = Some(128 + signal as u8);
                    // On any other signal, pi would leave its commands running.
                    self.pi.signal(Signal::SIGTERM);
                }
                notice = bridge.next(), if has_room => match notice {
                    Notice::Printed(printed) => self.out.relay(&printed),
                    Notice::Ended(ended) => ended?,
                    Notice::TurnSent | Notice::Verdict { .. } => {}
                },
                line = async { lines.as_mut()?.next().await.ok()? }, if lines.is_some() => match line {
                    Some(Frame::Whole(line) | Frame::Unterminated(line)) => self.take_command(line),
                    Some(Frame::TooLong) => self.out.refuse_line(&frames::too_long("the line")),
                    None => lines = None,
                },
                line = self.pi.next_line(), if has_room => match line {
                    Some(line) => self.take_line(&line),
                    None => return Ok(status),
                },
                () = stdout.flush(), if !stdout.is_empty() => {}
            }
            if stdout.failure().is_some() {
                return Ok(Some(1));
            }
        }
    }

    fn take_command(&mut self, mut line: Vec<u8>) {
        let command: Value = json::parse(&line).unwrap_or_default();
        let starts_work = ["prompt", "steer", "follow_up", "compact", "bash"];
        match string(&command["type"]) {
            _ if !self.is_rpc => {}
            "shutdown" => {
                self.out.respond(&command, Ok(None));
                return self.ask_if_idle();
            }
            name if starts_work.contains(&name) && self.question.is_some() => {
                return self
                    .out
                    .respond(&command, Err(anyhow::anyhow!("Shutting down")));
            }
            _ => {}
        }
        line.push(b'\n');
        self.pi.send(line);
    }

    fn ask_if_idle(&mut self) {
        let id = self.question.get_or_insert_with(|| files::random_hex(16));
        self.pi
            .send(json::line(&json!({"type": "get_state", "id": id})));
    }

    fn take_line(&mut self, line: &[u8]) {
        let is_as_it_should_be = self.out.has_pi_events && self.out.dialect != Dialect::Old;
        let event = (!is_as_it_should_be || self.question.is_some()).then(|| json::parse(line));
        match event {
            Some(Ok(event @ Value::Object(_))) if self.is_rpc || self.out.has_pi_events => {
                self.take_event(event, line);
            }
            _ => self.out.line(line),
        }
    }

    fn take_event(&mut self, mut event: Value, line: &[u8]) {
        let kind = string(&event["type"]).to_owned();
        if let Some(question) = &self.question {
            if event["id"] == **question {
                let state = &event["data"];
                if state["isStreaming"] == false && state["isCompacting"] == false {
                    self.pi.end_input();
                }
                return;
            }
            if ["agent_settled", "compaction_end", "response"].contains(&&*kind) {
                self.ask_if_idle();
            }
        }
        let is_error = event["success"] == false;
        let is_shown = match &*kind {
            "response" => {
                self.out
                    .shows_response(&event["command"], is_error, !event["data"].is_null())
            }
            // A dialog needs its answer, whatever else the caller reads.
            "extension_ui_request" | "extension_error" => true,
            _ => self.out.has_pi_events,
        };
        if !is_shown {
            return;
        }
        if self.out.dialect != Dialect::Old {
            return self.out.line(line);
        }
        self.snapshots.add_to(&mut event);
        self.out.in_dialect(event);
    }
}
