//! `delegate`: a child `agent` with a fresh history, and no more rights than its parent.
//!
//! The child gets its settings as flags, and its instructions, which may be too long for one, as
//! sealed files. Any other file could be changed by a tool that runs meanwhile.

use std::fs::File;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::inheritance::Inheritance;
use super::system_prompt::{APPENDED, BUILT_IN, INSTRUCTIONS};
use crate::common::{files, json};
use crate::driver::{self, Driver};
use crate::settings::{Given, Settings};
use crate::sys::memory;
use crate::tools::sandbox::Sandbox;
use crate::tools::{self, Context, DELEGATE, OfferedTool, ToolOutcome};
use crate::trace::{Configuration, Delegated, Kind, Section, Totals, TurnResult};

const DEPTH_VARIABLE: &str = "AGENT_DEPTH";
const MOST_DEPTH: u32 = 3;
const DESCRIPTION: &str = "Give a task to a new agent, and get its answer. It knows nothing of this \
    conversation, so say all that it needs. Several calls in one reply run side by side.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The whole task
    prompt: String,
    /// Another model than yours
    model: Option<String>,
    /// Those of your tools that it gets; by default all
    tools: Option<Vec<String>>,
}

/// What a child starts from.
pub struct Parent {
    settings: Map<String, Value>,
    instructions: Vec<Section>,
    tools: Vec<String>,
    /// Those of `models.yaml`, each of which has its own server and key.
    entry_names: Vec<String>,
    inheritance: Inheritance,
    sandbox: Rc<Sandbox>,
}

impl Parent {
    pub fn new(
        configuration: &Configuration,
        tools: Vec<String>,
        entry_names: Vec<String>,
        inheritance: Inheritance,
        sandbox: Rc<Sandbox>,
    ) -> Self {
        let sections = configuration.system_prompt.iter();
        let instructions = sections
            .filter(|one| [INSTRUCTIONS, APPENDED].contains(&&*one.name) && one.source != BUILT_IN)
            .cloned()
            .collect();
        let mut settings = configuration.settings.clone();
        settings.shift_remove("schema");
        Self {
            settings,
            instructions,
            tools,
            entry_names,
            inheritance,
            sandbox,
        }
    }

    /// The files must stay open while the child runs.
    fn add_instructions(&self, settings: &mut Map<String, Value>) -> Result<Vec<File>> {
        let mut files = Vec::new();
        let mut appended = Vec::new();
        for section in &self.instructions {
            let file = memory::file_with(section.text.as_bytes())?;
            let path = json!(memory::path_of(&file));
            if section.name == INSTRUCTIONS {
                settings.insert("system_prompt".into(), path);
            } else {
                appended.push(path);
            }
            files.push(file);
        }
        settings.insert("append_system_prompt".into(), appended.into());
        Ok(files)
    }

    fn command(&self, arguments: &Arguments, context: &Context) -> Result<(Command, Vec<File>)> {
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, super::NAME);
        let mut settings = self.settings.clone();
        let instructions = self.add_instructions(&mut settings)?;
        let tools = self.tools_for(arguments.tools.as_deref())?;
        if !tools.iter().any(|name| name == tools::mcp::ALL) {
            settings.shift_remove("mcp");
        }
        settings.insert("tools".into(), json!(tools));
        if let Some(cents) = context.budget_cents {
            ensure!(cents > 0.0, "the turn's cost budget is spent");
            settings.insert("max_cost_cents".into(), json!(cents));
        }
        if let Some(model) = arguments
            .model
            .as_deref()
            .filter(|name| !name.is_empty() && settings["model"] != *name)
        {
            self.change_model(model, &mut settings, &mut command)?;
        }
        command.args(Given::from_json::<Settings>(&settings)?.to_flags::<Settings>());
        command.arg("--json").current_dir(&context.workspace.cwd);
        self.inheritance.pass_on(&self.sandbox, &mut command)?;
        command.env(DEPTH_VARIABLE, (depth() + 1).to_string());
        for name in ["AGENT_PROVIDER", "AGENT_BASE_URL", super::SUPERVISED_TRACE] {
            command.env_remove(name);
        }
        Ok((command, instructions))
    }

    fn tools_for(&self, wanted: Option<&[String]>) -> Result<Vec<String>> {
        let mut granted = wanted.unwrap_or(&self.tools).to_vec();
        if let Some(lacking) = granted.iter().find(|name| !self.tools.contains(name)) {
            bail!(
                "you have no tool {lacking:?} to pass on; choose among {}",
                self.tools.join(", ")
            );
        }
        if depth() + 1 >= MOST_DEPTH {
            granted.retain(|name| name != DELEGATE);
        }
        Ok(granted)
    }

    /// The parent's model chooses, so no choice may send a key or a prompt to a server that the user
    /// has not set up.
    fn change_model(
        &self,
        model: &str,
        settings: &mut Map<String, Value>,
        command: &mut Command,
    ) -> Result<()> {
        let is_entry = |name: &str| {
            self.entry_names
                .iter()
                .any(|entry| entry.eq_ignore_ascii_case(name))
        };
        if is_entry(model) {
            settings.retain(|key, _| key != "provider" && key != "base_url");
            command.env_remove(super::credentials::KEY_VARIABLE);
        } else if is_entry(json::string(&settings["model"])) {
            bail!("the model must be one of {}", self.entry_names.join(", "));
        }
        settings.retain(|key, _| key != "context_window" && key != "max_output");
        settings.insert("model".into(), model.into());
        Ok(())
    }
}

fn depth() -> u32 {
    files::env(DEPTH_VARIABLE)
        .and_then(|depth| depth.parse().ok())
        .unwrap_or(0)
}

pub fn offer(parent: Parent) -> OfferedTool {
    let parent = Rc::new(parent);
    tools::offer_delegation::<Arguments>(DESCRIPTION, move |arguments, context| {
        let parent = parent.clone();
        async move {
            run(&parent, arguments, &context)
                .await
                .unwrap_or_else(|error| Err(format!("The delegate failed: {error:#}")))
        }
        .boxed_local()
    })
}

async fn run(parent: &Parent, arguments: Arguments, context: &Context) -> Result<ToolOutcome> {
    let (mut command, _instructions) = parent.command(&arguments, context)?;
    let prompt = driver::frameable(arguments.prompt)?;
    let run_id = context.workspace.trace.is_some().then(files::new_run_id);
    match &run_id {
        Some(id) => command.args(["--run-id", id]),
        None => command.arg("--no-trace"),
    };
    let mut complaints = memory::file("stderr")?;
    command.stderr(complaints.try_clone()?);
    let starting = context
        .workspace
        .cancel
        .run_until_cancelled(Driver::start(command));
    let (mut child, _) = starting
        .await
        .context("it was cancelled")?
        .map_err(|error| {
            let _ = std::io::Seek::rewind(&mut complaints);
            error.context(
                std::io::read_to_string(complaints)
                    .unwrap_or_default()
                    .trim()
                    .to_owned(),
            )
        })?;

    child.prompt(prompt);
    let mut totals = Totals::default();
    let result = result_of(&mut child, &mut totals, context).await;
    context
        .delegated
        .replace(Some(Delegated::new(run_id, totals)));
    child.stop().await?;
    let result = result.context("it ended before its turn did")?;
    if result.success {
        return Ok(Ok(result.text().to_owned().into()));
    }
    Ok(Err(format!(
        "The delegate's turn ended as {}: {}",
        json::name(&result.outcome),
        result.text()
    )))
}

/// The totals are kept as it goes, so that a child that dies is still paid for.
async fn result_of(
    child: &mut Driver,
    totals: &mut Totals,
    context: &Context,
) -> Option<TurnResult> {
    let mut is_cancelled = false;
    loop {
        tokio::select! {
            printed = child.next() => {
                let (event, _) = printed?;
                totals.apply(&event);
                if let Kind::Result(result) = event.kind {
                    return Some(result);
                }
            }
            () = context.workspace.cancel.cancelled(), if !is_cancelled => {
                is_cancelled = true;
                child.cancel();
            }
        }
    }
}
