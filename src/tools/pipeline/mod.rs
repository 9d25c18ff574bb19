//! The one way from a model's call to its result: validate, gate, confine, run, bound, review.
//!
//! The gate is a step of its own, since a person may take days over it.

mod gates;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::ask::Ask;
use super::context::{Context, OutputListener, Workspace};
use super::hooks::{Hooks, Moment};
use super::mcp::config::ServerConfig;
use super::mcp::{self, Servers};
use super::output::{ABORTED, MAX_BYTES, Output, ToolOutcome};
use super::sandbox::Sandbox;
use super::search_history::SearchHistory;
use super::shell::{Shell, ShellSetup};
use super::versions::SeenFiles;
use super::{Effect, OfferedTool, Tool, offer};
use crate::common::json::string;
use crate::common::secrets::{MASK, Secrets};
use crate::common::text;
use crate::trace::{Call, State, ToolResult, ToolSpec};

const MOST_SIDE_BY_SIDE: usize = 8;
/// A tool keeps to its own limit, and may add a notice. This is for one that does not.
const MOST_RESULT_BYTES: usize = MAX_BYTES + (4 << 10);

/// What the settings decide.
pub struct ToolSettings {
    pub tools: Vec<OfferedTool>,
    pub servers: Vec<ServerConfig>,
    pub cwd: PathBuf,
    pub secrets: Secrets,
    pub bash_timeout: Option<Duration>,
    pub shell_setup: Rc<ShellSetup>,
    pub sandbox: Rc<Sandbox>,
    pub hooks: Rc<Hooks>,
    pub ask: Ask,
    pub takes_snapshots: bool,
}

/// The run that the calls belong to.
pub struct Run {
    pub id: String,
    pub trace: Option<PathBuf>,
}

pub struct Toolbox {
    /// What each delegate of the present batch may spend.
    cents_for_each_call: Option<f64>,
    pub settings: ToolSettings,
    run: Run,
    /// These own processes, and so stay when the settings change.
    shell: Shell,
    servers: Servers,
    halt: Rc<RefCell<Option<gates::Halt>>>,
}

/// A call that has passed the check, with its arguments as the tool will read them.
struct Valid<'a> {
    tool: &'a OfferedTool,
    arguments: Value,
}

impl Toolbox {
    pub fn new(settings: ToolSettings, run: Run) -> Self {
        Self {
            settings,
            run,
            shell: Shell::default(),
            servers: Servers::default(),
            cents_for_each_call: None,
            halt: Rc::default(),
        }
    }

    pub fn trace(&self) -> Option<&std::path::Path> {
        self.run.trace.as_deref()
    }

    pub fn has_servers_to_start(&self) -> bool {
        !self.servers.are_for(&self.settings.servers)
    }

    /// Brings the MCP servers in line with the settings.
    pub async fn start_servers(&mut self) -> Result<()> {
        let ToolSettings {
            servers,
            cwd,
            secrets,
            ..
        } = &mut self.settings;
        self.servers = Servers::default();
        let started = Servers::start(servers, &self.shell, cwd, secrets).await?;
        started.add_keys_to(secrets);
        let mut names = HashSet::new();
        for tool in self.settings.tools.iter().chain(&started.direct_tools) {
            let name = &tool.spec.name;
            ensure!(
                names.insert(name),
                "two tools are named {name}; narrow the setting tools, or drop `direct` from that server"
            );
        }
        self.servers = started;
        Ok(())
    }

    pub fn asks_about_server_tools(&self) -> bool {
        !self.settings.servers.is_empty() && self.settings.ask.outside_names().next().is_some()
    }

    /// The servers have started.
    pub fn check_ask(&self) -> Result<()> {
        if !self.asks_about_server_tools() {
            return Ok(());
        }
        let tools = self.servers.tools.iter().chain(&self.servers.direct_tools);
        let tools: Vec<_> = tools.flat_map(OfferedTool::names).collect();
        if let Some(name) = self.settings.ask.names_beyond(&tools).first() {
            bail!("ask names {name}, which no MCP server has");
        }
        Ok(())
    }

    pub fn ensure_server_programs_exist(&self) -> Result<()> {
        let mut servers = self.settings.servers.iter();
        servers.try_for_each(|server| server.ensure_program_exists(&self.settings.cwd))
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.settings
            .tools
            .iter()
            .chain(&self.servers.direct_tools)
            .map(|tool| tool.spec.clone())
            .chain(self.servers.specs())
            .collect()
    }

    /// A model that was given no tools, or only a direct server's list, gets nothing more.
    pub fn offer_history_search(&mut self) {
        let has_tools = !self.settings.tools.is_empty() || !self.servers.tools.is_empty();
        if has_tools && self.run.trace.is_some() && self.find(SearchHistory::NAME).is_none() {
            self.settings.tools.push(offer::<SearchHistory>());
        }
    }

    fn find(&self, name: &str) -> Option<&OfferedTool> {
        let mut all = self
            .settings
            .tools
            .iter()
            .chain(&self.servers.direct_tools)
            .chain(&self.servers.search)
            .chain(&self.servers.tools);
        all.find(|tool| tool.spec.name == name)
    }

    fn effect_of(&self, call: &Call) -> Option<Effect> {
        let (name, _) = target_of(call);
        self.find(name).map(|tool| tool.effect)
    }

    pub fn may_change_files(&self, call: &Call) -> bool {
        self.effect_of(call)
            .is_some_and(|effect| effect != Effect::ReadsOnly)
    }

    /// Returns how many of the open calls may start together, and shares out the budgets among them.
    ///
    /// Each delegate makes at least one model call, so `most_delegates` is how many of those the day has left.
    pub fn plan_batch(
        &mut self,
        state: &State,
        cents_left_today: Option<f64>,
        most_delegates: usize,
    ) -> usize {
        let effects: Vec<_> = state
            .open_calls()
            .take(MOST_SIDE_BY_SIDE)
            .map(|(_, call)| self.effect_of(call))
            .collect();
        let alike = effects.iter().take_while(|effect| **effect == effects[0]);
        let size = match effects.first() {
            Some(Some(Effect::ReadsOnly)) => alike.count(),
            Some(Some(Effect::Delegates)) => alike.count().min(most_delegates),
            _ => 1,
        };
        let budgets = [state.cents_left(), cents_left_today];
        let cents_left = budgets.into_iter().flatten().reduce(f64::min);
        self.cents_for_each_call = cents_left.map(|cents| cents / size as f64);
        size
    }

    fn validate(&self, call: &Call) -> Result<Valid<'_>, String> {
        let (name, given) = target_of(call);
        let tool = self
            .find(name)
            .ok_or_else(|| format!("Tool {name} not found"))?;
        let arguments = (tool.check)(&tool.spec, given)?;
        // The model has only ever seen the mask, and would write it over the real key.
        if tool.effect == Effect::MayChange && arguments.to_string().contains(MASK) {
            return Err(format!(
                "Not run: the call holds {MASK}, which stands for a key that is hidden from you. \
                 Writing it would destroy that key. Change only the other parts, with edit or sed."
            ));
        }
        Ok(Valid { tool, arguments })
    }

    /// For a call that has passed the gate. It starts when the future is first polled, and ends soon
    /// after `cancel`.
    pub fn run(
        &self,
        call: &Call,
        state: &State,
        cancel: &CancellationToken,
        on_output: OutputListener,
    ) -> impl Future<Output = ToolResult> + use<> {
        let context = self.context(call, state, cancel, on_output);
        let seen_files = context.workspace.seen_files.clone();
        let delegated = context.delegated.clone();
        let started = self.validate(call).map(|Valid { tool, arguments }| {
            let name = &tool.spec.name;
            let review = self.hooks_at(Moment::PostToolUse, &tool.names(), state);
            let review = review.map(|hooks| (hooks, self.hook_fields(name, &arguments, call)));
            let is_own = self.settings.tools.iter().any(|own| own.spec.name == *name);
            let is_confined = is_own && tool.effect != Effect::Delegates;
            let sandbox = is_confined.then(|| self.settings.sandbox.clone());
            (tool.effect, (tool.run)(arguments, context), sandbox, review)
        });
        let mut notes = state
            .gate_of(call)
            .map(|gate| gate.context.clone())
            .unwrap_or_default();
        let secrets = self.settings.secrets.clone();
        let cancel = cancel.clone();
        let call_id = call.id.clone();
        let tool_name = call.name.clone();
        async move {
            let start = Instant::now();
            let mut result = match started {
                Err(problem) => bounded(Err(problem), &secrets),
                Ok(_) if cancel.is_cancelled() => bounded(Err(ABORTED.into()), &secrets),
                Ok((effect, running, sandbox, review)) => {
                    let outcome = match effect {
                        Effect::ReadsOnly => cancel.run_until_cancelled(running).await,
                        Effect::MayChange | Effect::Delegates => Some(running.await),
                    };
                    let result = bounded(outcome.unwrap_or_else(|| Err(ABORTED.into())), &secrets);
                    notes.extend(
                        sandbox
                            .filter(|_| !result.success || tool_name == "bash")
                            .and_then(|sandbox| sandbox.explanation(&result.output)),
                    );
                    if let Some((hooks, fields)) = review {
                        notes.extend(
                            cancel
                                .run_until_cancelled(hooks.review(fields, &result))
                                .await
                                .into_iter()
                                .flatten(),
                        );
                    }
                    result
                }
            };
            for note in notes {
                result.output.extend(["\n\n", &note]);
            }
            let duration_ms = start.elapsed().as_millis() as u64;
            ToolResult {
                call_id,
                tool_name,
                duration_ms,
                seen: seen_files.noted(),
                delegated: delegated.take().map(Box::new),
                ..result
            }
        }
    }

    fn context(
        &self,
        call: &Call,
        state: &State,
        cancel: &CancellationToken,
        on_output: OutputListener,
    ) -> Context {
        Context {
            call_id: call.id.clone(),
            workspace: Workspace {
                cwd: self.settings.cwd.clone(),
                secrets: self.settings.secrets.clone(),
                cancel: cancel.clone(),
                seen_files: SeenFiles::new(state.seen_files.clone()),
                trace: self.run.trace.clone(),
            },
            shell: self.shell.clone(),
            shell_setup: self.settings.shell_setup.clone(),
            sandbox: self.settings.sandbox.clone(),
            bash_timeout: self.settings.bash_timeout,
            on_output,
            budget_cents: self.cents_for_each_call,
            delegated: Rc::new(RefCell::new(None)),
        }
    }
}

/// The tool that is to run, and its arguments. With many MCP tools, one call stands for them all.
fn target_of(call: &Call) -> (&str, &Value) {
    let inner_name = string(&call.arguments["name"]);
    if call.name == mcp::CALL && inner_name.starts_with(mcp::PREFIX) {
        (inner_name, &call.arguments["arguments"])
    } else {
        (&call.name, &call.arguments)
    }
}

fn bounded(outcome: ToolOutcome, secrets: &Secrets) -> ToolResult {
    let success = outcome.is_ok();
    let Output {
        text,
        images,
        details,
    } = outcome.unwrap_or_else(Output::from);
    // Masking comes first, or the cut might leave half a key.
    let output = text::elide(&secrets.mask(text), MOST_RESULT_BYTES).into_owned();
    ToolResult {
        success,
        output,
        images,
        details,
        ..ToolResult::default()
    }
}
