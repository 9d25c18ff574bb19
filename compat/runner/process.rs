//! Starts real pi for a runner, gives it prompts, and sorts what it says.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::PiFlags;
use super::dialog::{self, Dialog};
use super::dialog_router::DialogRouter;
use super::kept_session::KeptSession;
use super::questions::Questions;
use super::settling::Settling;
use super::wakes::{WAKE, WOKEN, Wakes};
use crate::common::json::string;
use crate::common::{files, json};
use crate::compat::node;
use crate::compat::pi::{message, program};
use crate::sys::pipes::Pipes;
use crate::sys::process::{self, Tether};
use crate::sys::signals::Signal;
use crate::sys::stdio::Stdout;
use crate::trace::content::{parse_prompt, text_of};

/// The title of the question that `gate.ts` asks.
pub const MODEL_CALL_GATE: &str = "omni-agent: gate";
/// The keys of what `dialogs.ts` says.
const DIALOG_OPENS: &str = "omni-agent: dialog opens";
const DIALOG_IS_OVER: &str = "omni-agent: dialog is over";
/// pi cannot interrupt an extension's command. After a cancel, it has this long to be done with one.
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_secs(3);

pub enum Heard {
    Event(Value),
    /// One that a person could answer, and for which a prompt waits.
    Dialog(Dialog),
    /// The extension no longer waits for the dialog of that number.
    DialogIsOver(u64),
    /// pi has done all that it will for the prompt in hand.
    Settled,
    /// An extension wants a turn of its own.
    Wake,
}

pub struct Pi {
    pipes: Pipes,
    /// What pi said while it started.
    backlog: VecDeque<Value>,
    wakes: Wakes,
    pub dialogs: DialogRouter,
    prompt: Option<InHand>,
    session_file: Option<PathBuf>,
    _tether: Tether,
}

#[derive(Default)]
struct InHand {
    settling: Settling,
    /// When pi is killed, unless a run has begun, which can be aborted.
    deadline: Option<Instant>,
}

impl Pi {
    /// With that extension of ours.
    pub fn command(flags: &PiFlags, extension: &str, session: &KeptSession) -> Result<Command> {
        let words = program::command_words(files::env("PI_COMMAND").as_deref())?;
        let (program, own_flags) = program::split(&words);
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]).args(node::flags_for(&[
            "dialogs.ts",
            "session_file.ts",
            "wakes.ts",
            extension,
        ])?);
        match &flags.probe {
            Some(probe) => probe.add_to(&mut command, own_flags)?,
            None => _ = command.args(own_flags),
        }
        command
            .args(["--mode", "rpc"])
            .args(flags.for_pi())
            // A session that an extension begins must be found by the next start, and by a purge.
            .arg("--session-dir")
            .arg(files::parent(&session.path))
            .arg("--session")
            .arg(&session.path);
        Ok(command)
    }

    /// Returns once pi is ready, with its state.
    pub async fn launch(
        mut command: Command,
        trace: &Path,
        stdout: Rc<Stdout>,
    ) -> Result<(Self, Value)> {
        // pi leaves its commands running when it ends.
        process::adopt_orphans()?;
        let tether = Tether::tie(&mut command)?;
        let questions = super::is_supervised(trace).then(|| Questions::new(trace, stdout));
        let mut pi = Self {
            pipes: Pipes::spawn(command).context("set PI_COMMAND to the pi to run")?,
            backlog: VecDeque::new(),
            wakes: Wakes::new(trace),
            dialogs: DialogRouter::new(questions),
            prompt: None,
            session_file: None,
            _tether: tether,
        };
        pi.send(json!({"type": "get_state"}));
        let state = loop {
            match pi.read().await {
                Some(mut answer) if answer["command"] == "get_state" => {
                    break answer["data"].take();
                }
                Some(event) => pi.backlog.push_back(event),
                None => bail!("pi did not start ({})", pi.pipes.wait().await?),
            }
        };
        let model_id = &state["model"]["id"];
        ensure!(
            model_id.is_string() && model_id != "unknown",
            "pi has no model; pass --provider and --model"
        );
        Ok((pi, state))
    }

    pub fn send(&mut self, command: Value) {
        self.send_responses();
        self.pipes.send(json::line(&command));
    }

    fn send_responses(&mut self) {
        for response in self.dialogs.take_responses() {
            self.pipes.send(json::line(&response));
        }
    }

    pub fn own_next_prompt(&self) -> Option<String> {
        self.wakes.own_next_prompt()
    }

    pub fn prompt(&mut self, prompt: &str) {
        // The jobs that pi's commands have left to us.
        while process::reap(&[self.pipes.pid()]).is_some() {}
        self.prompt = Some(InHand::default());
        self.dialogs.begin_turn();
        if let Some(id) = self.wakes.take(prompt) {
            return self.let_go(id);
        }
        let blocks = parse_prompt(prompt);
        let images = blocks.iter().filter(|block| block.as_text().is_none());
        let images: Value = images.filter_map(message::block).collect();
        self.send(json!({"type": "prompt", "message": text_of(&blocks), "images": images}));
    }

    /// For a run that pi begins with no prompt of ours.
    pub fn follow_run(&mut self) {
        self.prompt = Some(InHand::default());
    }

    pub fn can_hurry(&self) -> bool {
        self.prompt
            .as_ref()
            .is_some_and(|prompt| !prompt.settling.has_run_begun && prompt.deadline.is_none())
    }

    /// For a cancel that comes before pi has begun a run.
    pub fn hurry(&mut self) {
        if let Some(prompt) = &mut self.prompt {
            prompt.deadline = Some(Instant::now() + PATIENCE_AFTER_CANCEL);
        }
    }

    /// As of the last prompt. An extension may have begun another session.
    pub fn session_file(&self) -> Option<&Path> {
        self.session_file.as_deref()
    }

    /// `None` when pi has ended. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Heard> {
        loop {
            let event = match self.backlog.pop_front() {
                Some(event) => event,
                None => self.read_in_time().await?,
            };
            if let Some(heard) = self.take(event) {
                return Some(heard);
            }
        }
    }

    async fn read_in_time(&mut self) -> Option<Value> {
        let unbegun = self
            .prompt
            .as_ref()
            .filter(|prompt| !prompt.settling.has_run_begun);
        let Some(deadline) = unbegun.and_then(|prompt| prompt.deadline) else {
            return self.read().await;
        };
        let event = timeout_at(deadline, self.read()).await;
        if event.is_err() {
            self.pipes.signal(Signal::SIGKILL);
        }
        event.ok()?
    }

    async fn read(&mut self) -> Option<Value> {
        loop {
            self.send_responses();
            tokio::select! {
                () = self.dialogs.wait_for_answer() => {}
                line = self.pipes.next_line() => {
                    if let Ok(event) = json::parse(&line?) {
                        return Some(event);
                    }
                }
            }
        }
    }

    /// `None` for what concerns only this file.
    fn take(&mut self, event: Value) -> Option<Heard> {
        let is_request = event["type"] == "extension_ui_request";
        if is_request && event["title"] == WAKE {
            // A command may start a run, which is then its turn.
            if self
                .prompt
                .as_ref()
                .is_some_and(|one| !one.settling.has_run_begun)
            {
                self.let_go(event["id"].clone());
                return None;
            }
            self.wakes
                .hold(event["id"].clone(), string(&event["message"]));
            return Some(Heard::Wake);
        }
        let status = string(&event["statusText"]);
        match string(&event["statusKey"]) {
            DIALOG_OPENS => {
                let mark = json::parse(status.as_bytes()).unwrap_or_default();
                self.dialogs.mark_next(mark);
            }
            DIALOG_IS_OVER => {
                let number = status.parse().ok()?;
                self.dialogs.close(number);
                return Some(Heard::DialogIsOver(number));
            }
            _ if Dialog::is_request(&event) && event["title"] != MODEL_CALL_GATE => {
                return self.dialogs.open(event).map(Heard::Dialog);
            }
            _ => {}
        }
        let Some(prompt) = &mut self.prompt else {
            return Some(Heard::Event(event));
        };
        if prompt.settling.is_answer(&event) {
            return self.take_state(&event["data"]);
        }
        if is_request && event["message"] == WOKEN {
            prompt.settling.end_wake();
            let question = prompt.settling.new_question();
            self.send(question);
            return None;
        }
        if prompt.settling.hear(&event) {
            let question = prompt.settling.new_question();
            self.send(question);
        }
        Some(Heard::Event(event))
    }

    fn take_state(&mut self, state: &Value) -> Option<Heard> {
        self.prompt
            .take_if(|prompt| prompt.settling.is_settled(state))?;
        self.session_file = state["sessionFile"].as_str().map(PathBuf::from);
        Some(Heard::Settled)
    }

    fn let_go(&mut self, id: Value) {
        self.send(dialog::response_to(&id, "confirmed", true));
        if let Some(prompt) = &mut self.prompt {
            prompt.settling.begin_wake();
        }
    }

    pub async fn close(mut self) -> Result<()> {
        self.pipes.wait().await?;
        process::kill_children(&[]);
        Ok(())
    }
}
