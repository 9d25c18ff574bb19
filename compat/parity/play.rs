//! Plays a scenario on one path. Each action waits for its event, and never for time.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::sandbox::{Sandbox, Stage};
use super::scenario::{Action, Scenario, Step};
use super::{Path, observe, witness};
use crate::common::{files, json, text};
use crate::driver::{Driver, frameable};
use crate::sys::pipes::Pipes;
use crate::sys::process;
use crate::trace::Api;

const PATIENCE: Duration = Duration::from_secs(120);

/// The same actions, as frames and signals or as pi's commands.
enum Link {
    /// With the steers that wait for the turn to end.
    Runner(Driver, VecDeque<String>),
    Shim(Pipes),
}

struct Player<'a> {
    sandbox: &'a Sandbox,
    path: &'a Path,
    link: Option<Link>,
    events: Vec<Value>,
    /// The shim's, in pi's protocol.
    translated: Vec<Value>,
    /// Turns that have been asked for and have not ended.
    turns_due: usize,
    is_ending: bool,
}

pub struct Played {
    pub side: Value,
    /// How the trace differs from what the path has said in pi's terms, if it does.
    pub contradiction: Option<String>,
}

pub(super) async fn play(
    scenario: &Scenario,
    api: Api,
    path: &Path,
    keep: Option<&std::path::Path>,
) -> Result<Played> {
    let thinking = scenario.thinking.clone().unwrap_or("off".into());
    let stage = Stage {
        api,
        thinking,
        flags: scenario.flags.clone(),
        window: scenario.window.unwrap_or(100_000_000),
    };
    let mut script = scenario.model.clone();
    // A count of the request would differ with the system prompt.
    script.usage.get_or_insert(crate::trace::Usage {
        input: 100,
        output: 10,
        cache_read: 50,
        cache_write: 0,
    });
    let sandbox = Sandbox::new(stage, &script)?;
    for (name, content) in &scenario.files {
        let file = inside(&sandbox, name)?;
        std::fs::create_dir_all(files::parent(&file))?;
        std::fs::write(file, content.bytes()?)?;
    }

    let mut player = Player {
        sandbox: &sandbox,
        path,
        link: None,
        events: Vec::new(),
        translated: Vec::new(),
        turns_due: 0,
        is_ending: false,
    };
    let played = tokio::time::timeout(PATIENCE, player.play(&scenario.steps))
        .await
        .context("the scenario did not end")
        .flatten();
    played.map_err(|error| sandbox.explain(error))?;
    let contradiction = player.hear_witness().err().map(|error| error.to_string());
    let side = observe::gather(scenario, &sandbox, player.events)?;
    if let Some(keep) = keep {
        let kept = keep.join(format!(
            "{}-{}-{}",
            scenario.name,
            json::name(&api),
            path.title().replace(' ', "-")
        ));
        files::create_private_dir(&kept)?;
        std::fs::copy(sandbox.trace(), kept.join(files::TRACE))?;
        std::fs::write(kept.join("observed.json"), format!("{side:#}\n"))?;
    }
    Ok(Played {
        side,
        contradiction,
    })
}

fn inside(sandbox: &Sandbox, name: &str) -> Result<std::path::PathBuf> {
    let stays = std::path::Path::new(name)
        .components()
        .all(|part| matches!(part, std::path::Component::Normal(_)));
    ensure!(stays, "{name} is not a path inside the working folder");
    Ok(sandbox.work().join(name))
}

impl Player<'_> {
    fn hear_witness(&self) -> Result<()> {
        let messages = match self.path {
            Path::Agent => return Ok(()),
            Path::Shim => witness::messages_in(&self.translated)?,
            Path::Pi { .. } => self.sandbox.messages_kept_by_pi()?,
        };
        witness::check(&self.events, &messages)
    }

    async fn play(&mut self, steps: &[Step]) -> Result<()> {
        self.start().await?;
        for step in steps {
            if let Some(prompt) = &step.prompt {
                self.prompt(frameable(text::decode(prompt.bytes()?))?)?;
            }
            while let Some(trigger) = &step.when {
                ensure!(self.turns_due > 0, "the turn ended with no {trigger} event");
                let event = self.next().await.context("the process ended early")?;
                if [
                    &event["type"],
                    &event["custom_type"],
                    &event["data"]["kind"],
                ]
                .contains(&&json!(trigger))
                {
                    break;
                }
            }
            for action in &step.r#do {
                self.act(action).await?;
            }
            while self.turns_due > 0 {
                self.next().await.context("the process ended in mid-turn")?;
            }
        }
        self.finish().await
    }

    async fn start(&mut self) -> Result<()> {
        let command = match self.path {
            Path::Agent => self.sandbox.agent()?,
            Path::Pi { command, .. } => self.sandbox.pi_runner(command)?,
            Path::Shim => {
                let mut command = self.sandbox.shim()?;
                process::detach(&mut command);
                self.link = Some(Link::Shim(Pipes::spawn(command)?));
                return self.next().await.map(drop).context("pi-shim did not start");
            }
        };
        let (driver, (_, first)) = Driver::start(command).await?;
        self.events.push(json::parse(&first)?);
        self.link = Some(Link::Runner(driver, VecDeque::new()));
        Ok(())
    }

    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().context("the process has ended")
    }

    fn prompt(&mut self, prompt: String) -> Result<()> {
        self.turns_due += 1;
        match self.link()? {
            Link::Runner(driver, _) => driver.prompt(prompt),
            Link::Shim(pipes) => {
                pipes.send(json::line(&json!({"type": "prompt", "message": prompt})))
            }
        }
        Ok(())
    }

    async fn act(&mut self, action: &Action) -> Result<()> {
        ensure!(
            self.turns_due > 0 || !matches!(action, Action::Steer(_)),
            "a steer needs a running turn"
        );
        self.turns_due += usize::from(matches!(action, Action::Steer(_)));
        self.is_ending |= matches!(action, Action::Shutdown);
        match (action, self.link()?) {
            (Action::Abort, Link::Runner(driver, _)) => driver.cancel(),
            (Action::Abort, Link::Shim(pipes)) => pipes.send(json::line(&json!({"type": "abort"}))),
            (Action::Shutdown, Link::Runner(driver, _)) => driver.terminate(),
            (Action::Shutdown, Link::Shim(pipes)) => {
                pipes.send(json::line(&json!({"type": "shutdown"})))
            }
            (Action::Steer(message), Link::Runner(driver, steers)) => {
                steers.push_back(message.clone());
                driver.ask_to_yield();
            }
            (Action::Steer(message), Link::Shim(pipes)) => {
                pipes.send(json::line(&json!({"type": "steer", "message": message})))
            }
            (Action::Touch(name), link) => {
                // Once the shim answers this, it has sent the signals for all that came before.
                if let Link::Shim(pipes) = link {
                    pipes.send(json::line(&json!({"type": "get_state"})));
                    while self.next().await.context("pi-shim ended")?["command"] != "get_state" {}
                }
                std::fs::write(inside(self.sandbox, name)?, "")?;
            }
            (Action::Restart, _) => {
                self.finish().await?;
                self.start().await?;
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Option<Value> {
        let line = match self.link.as_mut()? {
            Link::Runner(driver, _) => driver.next().await?.1,
            Link::Shim(pipes) => pipes.next_line().await?,
        };
        let event: Value = json::parse(&line).ok()?;
        self.turns_due = self
            .turns_due
            .saturating_sub(usize::from(event["type"] == "result"));
        if let Some(Link::Runner(driver, steers)) = &mut self.link
            && let Some(steer) = steers.pop_front_if(|_| driver.is_idle())
        {
            driver.prompt(steer);
            if !steers.is_empty() {
                driver.ask_to_yield();
            }
        }
        let is_trace_event = event["timestamp"].is_string();
        // A refusal counts as an event, which the other paths will lack.
        let is_refusal = event["type"] == "response" && event["success"] == false;
        if !is_trace_event && !is_refusal {
            self.translated.push(event.clone());
        } else if event["custom_type"] != "delta" {
            self.events.push(event.clone());
        }
        Some(event)
    }

    /// After a shutdown the process must end by itself, with its stdin still open.
    async fn finish(&mut self) -> Result<()> {
        match (std::mem::take(&mut self.is_ending), self.link()?) {
            (true, _) => {}
            (false, Link::Runner(driver, _)) => driver.close(),
            (false, Link::Shim(pipes)) => pipes.close_stdin(),
        }
        while self.next().await.is_some() {}
        let status = match self.link.take() {
            Some(Link::Runner(mut driver, _)) => driver.wait().await?,
            Some(Link::Shim(mut pipes)) => pipes.wait().await?,
            None => bail!("the process has ended"),
        };
        ensure!(status.success(), "the process ended with {status}");
        Ok(())
    }
}
