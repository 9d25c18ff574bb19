//! `bash`: one command in a fresh shell.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::output::ToolOutcome;
use super::shell::{CommandEnd, EXITED_WITH, Invocation, NO_OUTPUT};
use super::{Effect, Tool};

pub struct Bash;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The command
    command: String,
    /// Seconds after which the command is killed
    timeout: Option<f64>,
}

impl Tool for Bash {
    type Arguments = Arguments;
    const NAME: &str = "bash";
    const DESCRIPTION: &str = "Run a command with bash in the working folder, and return stdout \
        and stderr together. There is no stdin and no terminal. Past 2000 lines or 50 KB you get \
        the end, and the path of a file with the rest. Start a server with & so that the call \
        returns.";
    const EFFECT: Effect = Effect::MayChange;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        let own_limit = arguments
            .timeout
            .filter(|seconds| *seconds > 0.0)
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let workspace = &context.workspace;
        // In any other folder, a command that was meant for the lost one could do harm.
        let stand_in = (!workspace.cwd.is_dir()).then(empty_folder).transpose()?;
        let invocation = Invocation {
            script: &arguments.command,
            setup: &context.shell_setup,
            cwd: stand_in.as_ref().unwrap_or(&workspace.cwd),
            secrets: &workspace.secrets,
            sandbox: Some(&context.sandbox),
            limit: own_limit.or(context.bash_timeout),
            cancel: &workspace.cancel,
            on_output: &*context.on_output,
        };
        let (end, captured) =
            context.shell.run(invocation).await.map_err(|error| {
                format!("Cannot run bash in {}: {error}", workspace.cwd.display())
            })?;

        let mut paragraphs = Vec::new();
        if !captured.text.is_empty() {
            paragraphs.push(captured.text);
        } else if let CommandEnd::Exited(_) = end {
            paragraphs.push(NO_OUTPUT.into());
        }
        paragraphs.extend(captured.notice);
        if let Some(folder) = stand_in {
            // It stays if the command has left something there.
            let _ = std::fs::remove_dir(&folder);
            paragraphs.push(format!(
                "[The working folder {} no longer exists, so this ran in the empty folder {}. \
                 Make it again to go on there.]",
                workspace.cwd.display(),
                folder.display()
            ));
        }
        paragraphs.extend(problem(end));
        let text = paragraphs.join("\n\n");
        if end == CommandEnd::Exited(0) {
            Ok(text.into())
        } else {
            Err(text)
        }
    }
}

fn empty_folder() -> Result<PathBuf, String> {
    let made = tempfile::Builder::new()
        .prefix("agent-no-folder-")
        .tempdir();
    let made = made.map_err(|error| format!("The working folder no longer exists: {error}"))?;
    Ok(made.keep())
}

fn problem(end: CommandEnd) -> Option<String> {
    match end {
        CommandEnd::Exited(0) => None,
        CommandEnd::Exited(code) => Some(format!("{EXITED_WITH}{code}")),
        CommandEnd::TimedOut(limit) => Some(format!(
            "Command timed out after {} seconds",
            limit.as_secs_f64()
        )),
        CommandEnd::Cancelled => Some("Command aborted".into()),
    }
}
