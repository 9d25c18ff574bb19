//! What a running call has at hand.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::output::ToolOutcome;
use super::sandbox::Sandbox;
use super::shell::{Shell, ShellSetup};
use super::versions::SeenFiles;
use crate::common::files;
use crate::common::secrets::Secrets;
use crate::sys::thread::off_thread;
use crate::trace::Delegated;

/// Gets a call's output as it comes.
pub type OutputListener = Rc<dyn Fn(&str)>;

pub struct Context {
    pub call_id: String,
    pub workspace: Workspace,
    pub shell: Shell,
    pub shell_setup: Rc<ShellSetup>,
    pub bash_timeout: Option<Duration>,
    pub sandbox: Rc<Sandbox>,
    pub on_output: OutputListener,
    /// This call's share of what the turn may still spend.
    pub budget_cents: Option<f64>,
    /// What a child agent has spent for it, however the call ends.
    pub delegated: Rc<RefCell<Option<Delegated>>>,
}

/// The part of the context that may go to another thread.
pub struct Workspace {
    pub cwd: PathBuf,
    pub secrets: Secrets,
    pub cancel: CancellationToken,
    pub seen_files: SeenFiles,
    pub trace: Option<PathBuf>,
}

impl Context {
    /// For work on files, which blocks. The runner's own thread must stay free for signals, and
    /// unconfined.
    pub async fn on_thread(
        self,
        work: impl FnOnce(&Workspace) -> ToolOutcome + Send + 'static,
    ) -> ToolOutcome {
        let workspace = self.workspace;
        let did_not_run = |error: anyhow::Error| format!("The call did not run: {error:#}");
        let confinement = self.sandbox.confinement().map_err(did_not_run)?;
        let confined_work = move || {
            confinement.map_or(Ok(()), |confinement| confinement.bind_this_thread())?;
            Ok(work(&workspace))
        };
        off_thread(confined_work)
            .await
            .flatten()
            .map_err(|error| did_not_run(error.into()))?
    }
}

impl Workspace {
    pub fn resolve(&self, path: &str) -> PathBuf {
        resolve(&self.cwd, path)
    }
}

pub fn resolve(cwd: &Path, path: &str) -> PathBuf {
    // Models copy the `@` with which people mention files, yet `@types` is a real name too.
    let first_part = path.split('/').next().unwrap_or_default();
    let is_mention = path.starts_with('@') && !cwd.join(first_part).exists();
    let path = if is_mention {
        path.trim_start_matches('@')
    } else {
        path
    };
    cwd.join(files::expand_home(path)).components().collect()
}
