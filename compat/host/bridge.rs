//! Holds the `agent` for the host, and carries out the host's orders.
//!
//! It runs as a task of its own. While it starts the agent, that calls the host, whose output must
//! meanwhile be read.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::link::{LINK_VARIABLE, Link, Listener, Order};
use super::settings::Files;
use crate::common::secrets::Secrets;
use crate::compat::child::{self, TraceFile};
use crate::compat::pi::{convert, keys, message};
use crate::compat::runner::command_turn;
use crate::driver::{Driver, Printed, frameable};
use crate::provider::entries::Entry;
use crate::settings::{Given, Settings};
use crate::tools::ask::Ask;
use crate::trace::{Call, Ending, History, Kind, read};

/// The agent calls only the host, which must not be looked for behind a proxy.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

#[derive(Default)]
pub struct Options {
    /// A runner's one trace. Without it, each session has its own.
    pub trace: Option<PathBuf>,
    /// The calls that a waiting turn in that trace has yet to make.
    pub open_calls: Vec<Call>,
    /// Whether pi's session has history that the trace lacks.
    pub is_session_ahead: bool,
    pub settings: Given,
    pub deltas: bool,
}

/// What the bridge's owner may ask of it.
pub enum Wish {
    /// A runner takes one turn for each prompt that it is given.
    AllowTurn,
    Signal(fn(&mut Driver)),
    /// Asks the host to make an approval of a dialog.
    Dialog {
        id: Value,
        text: String,
    },
    /// For a prompt that never reached the agent.
    RecordTurn {
        prompt: String,
        ending: Ending,
    },
    /// Cancels any turn, and ends the agent.
    Close,
}

pub enum Notice {
    /// The agent has been given a prompt.
    TurnSent,
    Printed(Box<Printed>),
    Verdict {
        id: Value,
        /// `None` if the dialog is no gate's, so that the agent cannot ask.
        is_approved: Option<bool>,
    },
    /// The agent is gone for good.
    Ended(Result<()>),
}

pub struct Bridge {
    wishes: UnboundedSender<Wish>,
    notices: UnboundedReceiver<Notice>,
}

impl Bridge {
    /// `pi` is the command that is about to be started with the host.
    pub fn start(options: Options, pi: &mut Command) -> Result<Self> {
        let listener = Listener::bind()?;
        pi.env(LINK_VARIABLE, &listener.name);
        let (wishes, wished) = mpsc::unbounded_channel();
        let (notify, notices) = mpsc::unbounded_channel();
        tokio::task::spawn_local(async move {
            let ended = serve(listener, options, wished, notify.clone()).await;
            let _ = notify.send(Notice::Ended(ended));
        });
        Ok(Self { wishes, notices })
    }

    pub fn wish(&self, wish: Wish) {
        let _ = self.wishes.send(wish);
    }

    /// After [`Notice::Ended`], this never returns. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Notice {
        match self.notices.recv().await {
            Some(notice) => notice,
            None => std::future::pending().await,
        }
    }

    /// Passes on the agent's last events.
    pub async fn close(mut self, relay: impl Fn(&Printed)) {
        self.wish(Wish::Close);
        while let Some(notice) = self.notices.recv().await {
            if let Notice::Printed(printed) = notice {
                relay(&printed);
            }
        }
    }
}

async fn serve(
    listener: Listener,
    options: Options,
    mut wished: UnboundedReceiver<Wish>,
    notify: UnboundedSender<Notice>,
) -> Result<()> {
    let link = tokio::select! {
        link = listener.accept() => link?,
        // The only wish that can come this early is to close.
        _ = wished.recv() => return Ok(()),
    };
    let keys = keys::of_own_setup();
    let mut holder = Holder {
        link,
        notify,
        secrets: keys::secrets(keys.clone()),
        keys,
        files: Files::new()?,
        ask: Ask(options
            .settings
            .to_group::<Settings>()?
            .tools_to_ask_about()),
        may_take_turn: options.trace.is_none(),
        options,
        session: None,
        agent: None,
    };
    let served = holder.serve(&mut wished).await;
    if let Some(agent) = &mut holder.agent {
        agent.cancel();
    }
    served.and(holder.stop_agent().await)
}

struct Holder {
    link: Link,
    notify: UnboundedSender<Notice>,
    options: Options,
    ask: Ask,
    files: Files,
    keys: Vec<Entry>,
    secrets: Secrets,
    may_take_turn: bool,
    /// The trace and the working folder.
    session: Option<(TraceFile, PathBuf)>,
    agent: Option<Driver>,
}

impl Holder {
    async fn serve(&mut self, wished: &mut UnboundedReceiver<Wish>) -> Result<()> {
        loop {
            let printing = async {
                match &mut self.agent {
                    Some(agent) => agent.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                wish = wished.recv() => match wish {
                    None | Some(Wish::Close) => return self.lose_host().await,
                    Some(wish) => self.grant(wish).await?,
                },
                order = self.link.next() => match order {
                    Some(order) => self.take_order(order).await?,
                    None => return self.lose_host().await,
                },
                printed = printing => match printed {
                    Some(printed) => self.pass_on(printed),
                    // A runner's supervisor knows what to do then.
                    None if self.is_runner() => return self.end_of_agent().await,
                    // The next agent closes the turn as crashed.
                    None => self.restart_agent().await?,
                },
            }
        }
    }

    fn is_runner(&self) -> bool {
        self.options.trace.is_some()
    }

    fn tell_owner(&self, notice: Notice) {
        let _ = self.notify.send(notice);
    }

    fn pass_on(&self, printed: Printed) {
        self.link.tell(&printed.0.kind);
        self.tell_owner(Notice::Printed(Box::new(printed)));
    }

    /// A runner's turn must read as crashed, or go on if it only waits. A cancel would say neither.
    async fn lose_host(&mut self) -> Result<()> {
        if self.is_runner()
            && let Some(mut agent) = self.agent.take_if(|agent| !agent.is_idle())
        {
            agent.kill();
            agent.wait().await?;
        }
        Ok(())
    }

    async fn end_of_agent(&mut self) -> Result<()> {
        let status = self.agent.take().context("no agent")?.wait().await?;
        ensure!(status.success(), "the agent ended ({status})");
        Ok(())
    }

    async fn grant(&mut self, wish: Wish) -> Result<()> {
        match wish {
            Wish::AllowTurn => self.may_take_turn = true,
            Wish::Signal(send) => self.agent.iter_mut().for_each(send),
            Wish::Dialog { id, text } => {
                self.link
                    .send(json!({"type": "dialog", "id": id, "text": text}));
            }
            Wish::RecordTurn { prompt, ending } => self.record_turn(prompt, ending).await?,
            Wish::Close => {}
        }
        Ok(())
    }

    /// Only a failure to start the agent is fatal. The host hears of any other.
    async fn take_order(&mut self, order: Result<Order>) -> Result<()> {
        let mut done = Ok(());
        match order {
            Ok(Order::Open { id, is_saved, cwd }) => self.open(&id, is_saved, cwd).await?,
            Ok(Order::History { messages, replaces }) => {
                self.correct_history(&messages, replaces).await?;
            }
            Ok(Order::Configure(from_pi)) => {
                let tools = from_pi.free_tools(&self.ask);
                self.link
                    .send(json!({"type": "free_tools", "tools": tools}));
                done = self
                    .files
                    .write(&from_pi, &self.options.settings, &self.ask, &self.keys);
            }
            Ok(Order::Prompt { text }) => done = self.prompt(text),
            Ok(Order::Cancel) => self.agent.iter_mut().for_each(Driver::cancel),
            Ok(Order::Verdict { id, is_approved }) => {
                self.tell_owner(Notice::Verdict { id, is_approved });
            }
            Err(error) => done = Err(error),
        }
        self.link.answer(done);
        Ok(())
    }

    async fn open(&mut self, id: &str, is_saved: bool, cwd: PathBuf) -> Result<()> {
        self.stop_agent().await?;
        if self.is_runner() && self.session.is_none() {
            self.link
                .send(json!({"type": "one_trace", "is_in_step": !self.options.is_session_ahead}));
        }
        // The same session may be opened again, and its trace is then claimed anew.
        self.session = None;
        let trace = match &self.options.trace {
            Some(path) => TraceFile::at(path.clone()),
            None => TraceFile::for_session(id, is_saved)?,
        };
        self.session = Some((trace, cwd));
        self.restart_agent().await
    }

    fn trace(&self) -> Result<&Path> {
        let (trace, _) = self.session.as_ref().context("no session is open")?;
        Ok(&trace.path)
    }

    fn prompt(&mut self, text: String) -> Result<()> {
        let is_allowed = self.may_take_turn;
        let Some(agent) = self
            .agent
            .as_mut()
            .filter(|one| one.is_idle() && is_allowed)
        else {
            bail!("no turn can begin here; the message waits for the next prompt");
        };
        agent.prompt(frameable(text)?);
        self.may_take_turn = !self.is_runner();
        self.tell_owner(Notice::TurnSent);
        Ok(())
    }

    async fn correct_history(&mut self, messages: &[Value], replaces: bool) -> Result<()> {
        let mut history = History::default();
        for (message, place) in messages.iter().zip(1..) {
            let masked = self.secrets.mask(message.to_string()).parse()?;
            if let Some(message) = message::for_model(&masked) {
                history.add(place, message);
            }
        }
        let trace = self.trace()?.to_owned();
        if replaces && convert::held_by(&trace)?.measure() == history.measure() {
            return Ok(());
        }
        self.stop_agent().await?;
        if replaces {
            convert::synchronise(&history, &convert::held_by(&trace)?, &trace, &self.secrets)?;
        } else {
            convert::append(convert::events_of(history.entries()), &trace, &self.secrets)?;
        }
        self.restart_agent().await
    }

    async fn record_turn(&mut self, prompt: String, ending: Ending) -> Result<()> {
        self.may_take_turn = false;
        self.stop_agent().await?;
        command_turn::record(self.trace()?, prompt, ending, |event, line| {
            let printed = (event.clone(), line.trim_ascii_end().to_vec());
            self.tell_owner(Notice::Printed(Box::new(printed)));
        })?;
        self.restart_agent().await
    }

    async fn stop_agent(&mut self) -> Result<()> {
        let Some(mut agent) = self.agent.take() else {
            return Ok(());
        };
        agent.terminate();
        while let Some(printed) = agent.next().await {
            self.pass_on(printed);
        }
        agent.wait().await.map(drop)
    }

    async fn restart_agent(&mut self) -> Result<()> {
        self.stop_agent().await?;
        let (trace, cwd) = self.session.as_ref().context("no session is open")?;
        let mut command = child::command(
            &[self.files.settings.path()],
            &trace.path,
            cwd,
            self.options.deltas,
        );
        for variable in PROXY_VARIABLES {
            command.env_remove(variable);
        }
        let has_open_turn = read::standing(&trace.path).is_ok_and(|one| one.open_prompt.is_some());
        let (mut agent, first) = Driver::spawn_own(command)?.ready().await?;
        let goes_on = matches!(&first.0.kind, Kind::SessionStart(start) if start.continues_turn);
        if goes_on {
            let calls = std::mem::take(&mut self.options.open_calls);
            self.link.send(json!({"type": "resume", "calls": calls}));
        }
        self.pass_on(first);
        // The host would take the end of a crashed turn for that of its next one.
        let mut is_closing = has_open_turn && !goes_on;
        while is_closing && let Some(printed) = agent.next().await {
            is_closing = !matches!(printed.0.kind, Kind::Result(_));
            self.pass_on(printed);
        }
        self.agent = Some(agent);
        Ok(())
    }
}
