//! `write`: create or replace a file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{Context, Workspace};
use super::output::{ToolOutcome, ensure_ordinary, file_error};
use super::{Effect, Tool};
use crate::common::files;
use crate::common::secrets::MASK;

pub struct Write;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The file, absolute or from the working folder
    path: String,
    /// The whole new content
    content: String,
}

impl Tool for Write {
    type Arguments = Arguments;
    const NAME: &str = "write";
    const DESCRIPTION: &str =
        "Create a file, with any missing folders, or replace all of its content.";
    const EFFECT: Effect = Effect::MayChange;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context.on_thread(move |workspace| write(workspace, &arguments)).await
    }
}

fn write(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let Arguments { path: name, content } = arguments;
    let path = workspace.resolve(name);
    ensure_ordinary(&path)?;
    // The model has only ever seen the mask, and would write it over the real key.
    if content.contains(MASK)
        && std::fs::read(&path).is_ok_and(|old| workspace.secrets.appear_in(&old))
    {
        return Err(format!(
            "{name} holds a key that is shown to you as {MASK}. Use edit, and leave that key alone."
        ));
    }
    let folder = files::parent(&path);
    std::fs::create_dir_all(folder).map_err(|error| file_error(&error, "mkdir", folder))?;
    files::replace(&path, content.as_bytes(), 0o666)
        .map_err(|error| file_error(&error, "open", &path))?;
    Ok(format!("Successfully wrote {} bytes to {name}", content.len()).into())
}
