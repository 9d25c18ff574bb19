//! `write`: create or replace a file.

use super::arguments::{Arguments, Type, required};
use super::output::{Ran, ensure_ordinary, file_error};
use super::{Action, Context, Tool};
use crate::common::files;
use crate::common::secrets::MASK;

pub static TOOL: Tool = Tool {
    name: "write",
    alias: "write_file",
    description: "Create a file, with any missing folders, or replace all of its content.",
    parameters: &[
        required("path", Type::Text, "The file, absolute or from the working folder"),
        required("content", Type::Text, "The whole new content"),
    ],
    action: Action::Change(run),
};

fn run(context: &Context, arguments: &Arguments) -> Ran {
    let (name, content) = (arguments.text("path"), arguments.text("content"));
    let path = context.resolve(name);
    ensure_ordinary(&path)?;
    // The model has only ever seen the mask, and would write it over the real key.
    if content.contains(MASK)
        && std::fs::read(&path).is_ok_and(|old| context.secrets.appear_in(&old))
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
