//! Starts real pi on a trace's history, and talks to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Flags;
use crate::common::json::string;
use crate::common::{files, json};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::Session;
use crate::compat::pi::setup::{Setup, own_environment};
use crate::compat::pi::{convert, message};
use crate::driver::Pipes;
use crate::provider::entries::Entry;
use crate::sys::process::{self, Tether};
use crate::trace::*;

/// The title of the question that `gate.ts` asks.
pub const GATE: &str = "pi-runner";

pub struct Pi {
    pipes: Pipes,
    folder: TempDir,
    _tether: Tether,
}

/// The words of a `PI_COMMAND`.
pub fn command_words(given: Option<&str>) -> Result<Vec<String>> {
    let given = given.unwrap_or("pi");
    let words = if Path::new(given).is_file() {
        Some(vec![given.into()])
    } else {
        shlex::split(given)
    };
    words
        .filter(|words| !words.is_empty())
        .with_context(|| format!("PI_COMMAND is not a command: {given}"))
}

fn setup(flags: Vec<String>) -> Result<(Setup, Registry)> {
    let setup = Setup::load(
        crate::compat::pi::flags::Flags::read(flags)?,
        own_environment(),
        files::working_dir()?,
    )?;
    Registry::load(&setup).map(|registry| (setup, registry))
}

/// pi's keys, to be kept out of the trace. pi itself complains of files that it cannot read.
pub fn keys() -> Vec<Entry> {
    setup(Vec::new())
        .map(|(setup, registry)| registry.other_keys(&setup))
        .unwrap_or_default()
}

impl Pi {
    pub async fn launch(
        flags: &Flags,
        trace: &Path,
        state: &State,
    ) -> Result<(Self, Configuration)> {
        let folder = tempfile::tempdir()?;
        let cwd = files::working_dir()?;
        let gate = folder.path().join("gate.ts");
        std::fs::write(&gate, include_str!("gate.ts"))?;
        write_session(
            flags,
            trace,
            state,
            &cwd,
            folder.path().join("session.jsonl"),
        )?;

        let words = command_words(files::env("PI_COMMAND").as_deref())?;
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(["--mode", "rpc"])
            .args(flags.for_pi());
        command
            .arg("-e")
            .arg(gate)
            .arg("--session")
            .arg(folder.path().join("session.jsonl"));
        // pi leaves its commands running when it ends.
        process::adopt_orphans()?;
        let tether = Tether::tie(&mut command)?;
        let pipes = Pipes::spawn(command).context("set PI_COMMAND to the pi to run")?;
        let mut pi = Self {
            pipes,
            folder,
            _tether: tether,
        };

        pi.send(json!({"type": "get_state"}));
        let state = loop {
            match pi.next().await {
                Some(mut response) if response["command"] == "get_state" => {
                    break response["data"].take();
                }
                Some(_) => {}
                None => bail!("pi did not start ({})", pi.pipes.wait().await?),
            }
        };
        let model = &state["model"];
        anyhow::ensure!(
            model["id"].is_string() && model["id"] != "unknown",
            "pi has no model; pass --provider and --model"
        );
        let configuration = Configuration {
            provider: string(&model["provider"]).into(),
            api: message::api_of(string(&model["api"])),
            model: string(&model["id"]).into(),
            thinking: state["thinkingLevel"].as_str().map(String::from),
            cwd: cwd.display().to_string(),
            limits: Limits {
                context_window: model["contextWindow"].as_u64(),
                ..Limits::default()
            },
            ..Configuration::default()
        };
        Ok((pi, configuration))
    }

    pub fn send(&mut self, command: Value) {
        self.pipes.send(json::line(&command));
    }

    /// `None` when pi has ended.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Ok(event) = json::parse(&self.pipes.next_line().await?) {
                return Some(event);
            }
        }
    }

    /// Collects the jobs that pi's commands have left to us.
    pub fn reap_orphans(&self) {
        while process::reap(self.pipes.pid()).is_some() {}
    }

    pub fn session(&self) -> Result<Session> {
        Session::open(&self.folder.path().join("session.jsonl"), Path::new("/"))
    }

    pub async fn close(mut self) -> Result<()> {
        self.pipes.wait().await?;
        process::kill_children(&[]);
        Ok(())
    }
}

fn write_session(
    flags: &Flags,
    trace: &Path,
    state: &State,
    cwd: &Path,
    path: PathBuf,
) -> Result<()> {
    // pi resends thinking only if the reply names the provider in use.
    let chosen = setup(flags.for_pi())
        .and_then(|(setup, registry)| registry.choose(&setup, None))
        .ok();
    let mut session = Session::new(cwd, None, None);
    convert::export(
        trace,
        read::live_start(trace, None)?,
        &mut session,
        |reply, recorded| {
            let author = chosen
                .as_ref()
                .filter(|model| model.id == reply.origin.model);
            // pi would pass off another model's thinking as text, and resend what was signed over our prompt.
            if author.is_none() && chosen.is_some()
                || reply.origin.api == Api::Messages && reply.origin.provider.is_some()
            {
                reply
                    .content
                    .retain(|block| !matches!(block, Block::Thinking { .. }));
            }
            author.map_or(recorded, |model| &model.provider).into()
        },
    )?;
    // The trace gets these only after `session_start`, and pi needs them now.
    for kind in state.closing(Ending::Crashed) {
        if let Kind::ToolResult(result) = kind {
            session.append_message(message::tool_result(&result))?;
        }
    }
    session.path = Some(path);
    session.save()
}
