//! The tools. A tool's failure is data for the model, and its output is always bounded.

mod arguments;
pub mod bash;
mod diff;
mod edit;
mod find;
mod grep;
mod ls;
mod output;
mod read;
pub mod tail;
mod walk;
mod write;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::common::secrets::Secrets;
use crate::trace::{Call, ToolResult, ToolSpec};
use arguments::{Arguments, Parameter};
use output::{Output, Ran};

pub struct Tool {
    pub name: &'static str,
    /// Its name in older scripts.
    alias: &'static str,
    description: &'static str,
    parameters: &'static [Parameter],
    action: Action,
}

type Blocking = fn(&Context, &Arguments) -> Ran;

#[derive(Clone, Copy)]
enum Action {
    Shell,
    Search(Blocking),
    /// These two run in the order of their calls.
    Read(Blocking),
    Change(Blocking),
}

pub static ALL: [&Tool; 7] =
    [&read::TOOL, &bash::TOOL, &edit::TOOL, &write::TOOL, &grep::TOOL, &find::TOOL, &ls::TOOL];
pub const DEFAULT: [&str; 4] = ["read", "bash", "edit", "write"];

pub fn named(name: &str) -> Result<&'static Tool> {
    let is_named =
        |tool: &&Tool| [tool.name, tool.alias].iter().any(|known| known.eq_ignore_ascii_case(name));
    let names = || ALL.map(|tool| tool.name).join(", ");
    ALL.into_iter()
        .find(is_named)
        .with_context(|| format!("unknown tool {name:?}; the tools are {}", names()))
}

impl Tool {
    pub fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: self.name.into(),
            description: self.description.into(),
            parameters: arguments::schema(self.parameters),
        }
    }
}

/// What the calls of one reply share.
pub struct Context {
    cwd: PathBuf,
    secrets: Secrets,
    cancel: CancellationToken,
}

impl Context {
    fn resolve(&self, path: &str) -> PathBuf {
        // Models copy the `@` with which people mention files, yet `@types` is a real name too.
        let [literal, bare] = [path, path.trim_start_matches('@')]
            .map(|path| self.cwd.join(crate::common::files::expand_home(path)));
        let first = self.cwd.join(path.split('/').next().unwrap_or_default());
        (if literal == bare || first.exists() { literal } else { bare }).components().collect()
    }
}

/// Gets a call's place among the calls, the call, and a piece of its output.
type Listener = Rc<dyn Fn(usize, &Call, &str)>;

pub struct Toolbox {
    tools: Vec<&'static Tool>,
    cwd: PathBuf,
    secrets: Secrets,
    shell: Rc<bash::Shell>,
    shell_timeout: Option<Duration>,
}

impl Toolbox {
    pub fn new(
        tools: Vec<&'static Tool>,
        cwd: PathBuf,
        secrets: Secrets,
        shell_timeout: Option<Duration>,
    ) -> Self {
        let shell = Rc::new(bash::Shell::new(cwd.clone(), secrets.clone()));
        Self { tools, cwd, secrets, shell, shell_timeout }
    }

    /// One future for each call. They run concurrently, and end soon after `cancel`.
    pub fn start(
        &self,
        calls: Vec<Call>,
        cancel: &CancellationToken,
        on_output: Listener,
    ) -> impl Iterator<Item = LocalBoxFuture<'static, ToolResult>> {
        let context = Arc::new(Context {
            cwd: self.cwd.clone(),
            secrets: self.secrets.clone(),
            cancel: cancel.clone(),
        });
        let mut previous_file_call = None;
        calls.into_iter().enumerate().map(move |(index, call)| {
            let tool = self.tools.iter().copied().find(|tool| tool.name == call.name);
            let (done, when_done) = tokio::sync::oneshot::channel::<()>();
            let in_order =
                tool.is_some_and(|tool| matches!(tool.action, Action::Read(_) | Action::Change(_)));
            let predecessor = if in_order { previous_file_call.replace(when_done) } else { None };
            let (context, shell, timeout, on_output) =
                (context.clone(), self.shell.clone(), self.shell_timeout, on_output.clone());
            async move {
                if let Some(predecessor) = predecessor {
                    let _ = predecessor.await;
                }
                let started = Instant::now();
                let ran = async {
                    let tool = tool.ok_or_else(|| format!("Tool {} not found", call.name))?;
                    let arguments = Arguments::check(tool.name, tool.parameters, &call.arguments)?;
                    match tool.action {
                        _ if context.cancel.is_cancelled() => Err(ABORTED.into()),
                        Action::Shell => {
                            bash::call(&shell, &arguments, timeout, &context.cancel, &|piece| {
                                on_output(index, &call, piece)
                            })
                            .await
                        }
                        // A change is seen through, so that its result tells the truth.
                        Action::Change(run) => on_thread(run, context.clone(), arguments).await,
                        Action::Read(run) | Action::Search(run) => {
                            let ran = context.cancel.run_until_cancelled(on_thread(
                                run,
                                context.clone(),
                                arguments,
                            ));
                            ran.await.unwrap_or_else(|| Err(ABORTED.into()))
                        }
                    }
                };
                let ran = ran.await;
                drop(done);
                let success = ran.is_ok();
                let Output { text, images, details } = ran.unwrap_or_else(Output::from);
                let duration_ms = started.elapsed().as_millis() as u64;
                ToolResult {
                    iteration: 0,
                    call_id: call.id,
                    tool_name: call.name,
                    success,
                    output: text,
                    duration_ms,
                    images,
                    details,
                }
            }
            .boxed_local()
        })
    }
}

const ABORTED: &str = "Operation aborted";

async fn on_thread(run: Blocking, context: Arc<Context>, arguments: Arguments) -> Ran {
    tokio::task::spawn_blocking(move || run(&context, &arguments))
        .await
        .map_err(|error| error.to_string())?
}

/// A call in a few words, for people.
pub fn gist(arguments: &Value) -> String {
    let main = ["command", "pattern", "path"].iter().find_map(|name| arguments[name].as_str());
    crate::common::text::preview(&main.map_or_else(|| arguments.to_string(), str::to_owned), 160)
}
