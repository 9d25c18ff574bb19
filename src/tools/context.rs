//! What a running call has at hand.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::output::ToolOutcome;
use super::shell::Shell;
use super::versions::SeenFiles;
use crate::common::files;
use crate::common::secrets::Secrets;
use crate::sys::thread::off_thread;

/// Gets a call's output as it comes.
pub type OutputListener = Rc<dyn Fn(&str)>;

pub struct Context {
    pub workspace: Workspace,
    pub shell: Shell,
    pub bash_timeout: Option<Duration>,
    pub on_output: OutputListener,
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
    /// For work on files, which blocks. The runner's own thread must stay free for signals.
    pub async fn on_thread(
        self,
        work: impl FnOnce(&Workspace) -> ToolOutcome + Send + 'static,
    ) -> ToolOutcome {
        let workspace = self.workspace;
        let outcome = off_thread(move || work(&workspace)).await;
        outcome.map_err(|error| format!("The call did not run: {error}"))?
    }
}

impl Workspace {
    pub fn resolve(&self, path: &str) -> PathBuf {
        // Models copy the `@` with which people mention files, yet `@types` is a real name too.
        let first_part = path.split('/').next().unwrap_or_default();
        let is_mention = path.starts_with('@') && !self.cwd.join(first_part).exists();
        let path = if is_mention { path.trim_start_matches('@') } else { path };
        self.cwd.join(files::expand_home(path)).components().collect()
    }
}
