//! The one way from a model's call to its result: validate, gate, run, bound.
//!
//! A call sees all that the calls before it did. So calls run in their order, and only neighbours
//! that change nothing run side by side.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::context::{Context, OutputListener, Workspace};
use super::output::{ABORTED, MAX_BYTES, Output, ToolOutcome};
use super::search_history::SearchHistory;
use super::shell::Shell;
use super::versions::SeenFiles;
use super::{Effect, OfferedTool, Tool, ValidCall, offer};
use crate::common::secrets::{MASK, Secrets};
use crate::common::text;
use crate::trace::{Call, ToolResult, ToolSpec};

/// Each running call holds a thread and a few descriptors.
const MOST_SIDE_BY_SIDE: usize = 8;
/// A tool cuts its own output where that makes sense, and then adds a notice. This is the backstop.
const MOST_RESULT_BYTES: usize = MAX_BYTES + (4 << 10);

/// What the settings decide.
pub struct ToolSettings {
    pub tools: Vec<OfferedTool>,
    pub cwd: PathBuf,
    pub secrets: Secrets,
    pub bash_timeout: Option<Duration>,
}

pub struct Toolbox {
    pub settings: ToolSettings,
    /// It owns the background jobs, and so stays when the settings change.
    shell: Shell,
    trace: Option<PathBuf>,
}

impl Toolbox {
    pub fn new(settings: ToolSettings, trace: Option<PathBuf>) -> Self {
        Self { settings, shell: Shell::default(), trace }
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.settings.tools.iter().map(|tool| tool.spec.clone()).collect()
    }

    /// A model that was given no tools is given none now.
    pub fn offer_history_search(&mut self) {
        let is_of_use = self.trace.is_some() && !self.settings.tools.is_empty();
        if is_of_use && self.find(SearchHistory::NAME).is_none() {
            self.settings.tools.push(offer::<SearchHistory>());
        }
    }

    fn find(&self, name: &str) -> Option<&OfferedTool> {
        self.settings.tools.iter().find(|tool| tool.spec.name == name)
    }

    /// How many of the waiting calls, from the first on, may start together.
    pub fn batch_size<'a>(&self, waiting: impl Iterator<Item = &'a Call>) -> usize {
        let reads_only = |call: &&Call| {
            self.find(&call.name).is_some_and(|tool| tool.effect == Effect::ReadsOnly)
        };
        waiting.take(MOST_SIDE_BY_SIDE).take_while(reads_only).count().max(1)
    }

    /// The call starts when the future is first polled, and ends soon after `cancel`.
    pub fn run(
        &self,
        call: &Call,
        seen_files: Arc<HashMap<String, String>>,
        cancel: &CancellationToken,
        on_output: OutputListener,
    ) -> impl Future<Output = ToolResult> + use<> {
        let validated = self.admit(call);
        let seen_files = SeenFiles::new(seen_files);
        let context = self.context(seen_files.clone(), cancel, on_output);
        let secrets = self.settings.secrets.clone();
        let cancel = cancel.clone();
        let call_id = call.id.clone();
        let tool_name = call.name.clone();
        async move {
            let started = Instant::now();
            let outcome = match validated {
                Err(problem) => Err(problem),
                Ok(_) if cancel.is_cancelled() => Err(ABORTED.into()),
                Ok((Effect::MayChange, run)) => run(context).await,
                Ok((Effect::ReadsOnly, run)) => {
                    let finished = cancel.run_until_cancelled(run(context)).await;
                    finished.unwrap_or_else(|| Err(ABORTED.into()))
                }
            };
            let duration_ms = started.elapsed().as_millis() as u64;
            ToolResult {
                call_id,
                tool_name,
                duration_ms,
                seen: seen_files.noted(),
                ..bounded(outcome, &secrets)
            }
        }
    }

    fn admit(&self, call: &Call) -> Result<(Effect, ValidCall), String> {
        let tool = self.find(&call.name).ok_or_else(|| format!("Tool {} not found", call.name))?;
        let valid = (tool.validate)(&tool.spec, &call.arguments)?;
        // The model has only ever seen the mask, and would write it over the real key.
        if tool.effect == Effect::MayChange && call.arguments.to_string().contains(MASK) {
            return Err(format!(
                "Not run: the call holds {MASK}, which stands for a key that is hidden from you. \
                 Writing it would destroy that key. Change only the other parts, with edit or sed."
            ));
        }
        Ok((tool.effect, valid))
    }

    fn context(
        &self,
        seen_files: SeenFiles,
        cancel: &CancellationToken,
        on_output: OutputListener,
    ) -> Context {
        Context {
            workspace: Workspace {
                cwd: self.settings.cwd.clone(),
                secrets: self.settings.secrets.clone(),
                cancel: cancel.clone(),
                seen_files,
                trace: self.trace.clone(),
            },
            shell: self.shell.clone(),
            bash_timeout: self.settings.bash_timeout,
            on_output,
        }
    }
}

fn bounded(outcome: ToolOutcome, secrets: &Secrets) -> ToolResult {
    let success = outcome.is_ok();
    let Output { text, images, details } = outcome.unwrap_or_else(Output::from);
    // Masking comes first, or the cut might leave half a key.
    let output = text::elide(&secrets.mask(text), MOST_RESULT_BYTES).into_owned();
    ToolResult { success, output, images, details, ..ToolResult::default() }
}
