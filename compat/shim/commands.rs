//! Reads a command, and hands it to the code that carries it out.

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

use super::output::{Data, data};
use super::queues::Lane;
use super::{Activity, Leaving, Shim};
use crate::common::json::string;
use crate::compat::pi::needs::Need;

/// These end the run before they act.
const INTERRUPTING: [&str; 6] = [
    "abort",
    "new_session",
    "switch_session",
    "fork",
    "clone",
    "compact",
];

/// The host cannot take over in the middle of a process.
fn explain_need(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<Need>() {
        Ok(need) => {
            anyhow!("{need} needs pi's own code; start pi-shim again with that model or session")
        }
        Err(other) => other,
    }
}

impl Shim {
    pub(super) async fn take_line(&mut self, line: &[u8]) -> Result<()> {
        match crate::common::json::parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            Ok(command) => self.obey(command).await,
            Err(error) => {
                self.out.refuse_line(&error.to_string());
                Ok(())
            }
        }
    }

    pub(super) async fn obey(&mut self, command: Value) -> Result<()> {
        let name = string(&command["type"]);
        let awaits_retry = matches!(&self.activity, Activity::Running(run) if run.awaits_retry());
        let interrupts = INTERRUPTING.contains(&name) || (name == "abort_retry" && awaits_retry);
        let is_compacting = matches!(self.activity, Activity::Compacting(..));
        // What comes behind a waiting command is meant for after it.
        let overtakes = name.starts_with("get_") || ["abort_bash", "shutdown"].contains(&name);
        let must_wait = interrupts
            || (name == "prompt" && is_compacting)
            || (!overtakes && !self.deferred.is_empty());
        if must_wait && !self.is_idle() {
            if interrupts {
                self.abort();
            }
            self.deferred.push(command);
            return Ok(());
        }
        match name {
            "extension_ui_response" => {}
            "prompt" | "steer" | "follow_up" | "compact" | "bash" if self.leaving.is_some() => {
                self.out.respond(&command, Err(anyhow!("Shutting down")))
            }
            "prompt" => self.prompt(&command).await?,
            "compact" => self.compact(command).await,
            "bash" => self.start_bash(command),
            _ => {
                let result = self.answer(name, &command).await.map_err(explain_need);
                self.out.respond(&command, result);
            }
        }
        Ok(())
    }

    /// The commands that are answered at once.
    async fn answer(&mut self, name: &str, command: &Value) -> Result<Data> {
        match name {
            "steer" => return self.enqueue(Lane::Steering, command),
            "follow_up" => return self.enqueue(Lane::FollowUp, command),
            "clear_queue" => return data(self.queues.clear(&self.out)),
            "abort" | "abort_retry" => {}
            "abort_bash" => self.bash.abort(),
            "shutdown" => {
                self.leaving.get_or_insert(Leaving::AfterTheTurn);
                // Queued messages are part of the run, and need the agent.
                if let Some(driver) = self
                    .engine
                    .driver
                    .as_mut()
                    .filter(|_| self.queues.count() == 0)
                {
                    driver.terminate();
                }
            }

            "set_model" => return self.set_model(command),
            "cycle_model" => return self.cycle_model(),
            "set_thinking_level" => self.set_thinking(string(&command["level"]))?,
            "cycle_thinking_level" => return self.cycle_thinking(),
            "set_steering_mode" => self.remember("/steeringMode", command["mode"].clone()),
            "set_follow_up_mode" => self.remember("/followUpMode", command["mode"].clone()),
            "set_auto_compaction" | "set_auto_retry" => {
                self.remember(
                    if name == "set_auto_retry" {
                        "/retry/enabled"
                    } else {
                        "/compaction/enabled"
                    },
                    json!(command["enabled"] == true),
                );
                self.engine.settings_are_stale = true;
            }

            "new_session" | "switch_session" | "fork" | "clone" => {
                return self.change_session(name, command).await;
            }
            "set_session_name" => self.set_name(string(&command["name"]))?,
            "export_html" => return self.export_html(command["outputPath"].as_str()).await,

            "get_state" => return data(self.state()),
            "get_commands" => return data(json!({"commands": self.list_commands()})),
            "get_available_models" => {
                return data(json!({"models": self.registry.available(&self.setup)}));
            }
            "get_available_thinking_levels" => return data(json!({"levels": self.model.levels()})),
            "get_session_stats" => {
                return data(super::queries::statistics(&self.session, &self.model));
            }
            "get_messages" => return super::queries::messages(&self.session),
            "get_last_assistant_text" => return super::queries::last_text(&self.session),
            "get_fork_messages" => return super::queries::fork_points(&self.session),
            "get_entries" => {
                return super::queries::entries(&self.session, command["since"].as_str());
            }
            "get_tree" => return super::queries::tree(&self.session),
            _ => bail!(
                "Unknown command: {}",
                command["type"].as_str().unwrap_or("undefined")
            ),
        }
        Ok(None)
    }
}
