//! `write`: create or replace a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{Context, Workspace};
use super::output::{ToolOutcome, ensure_ordinary, file_error};
use super::{Effect, Tool};
use crate::common::{files, text};

/// How much of a file is looked at to tell its encoding.
const SNIFFED_BYTES: usize = 4 << 20;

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
        context
            .on_thread(move |workspace| write(workspace, &arguments))
            .await
    }
}

fn write(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let Arguments {
        path: name,
        content,
    } = arguments;
    let path = workspace.resolve(name);
    ensure_ordinary(&path)?;
    if workspace.seen_files.is_unchanged(&path) == Some(false) {
        workspace.seen_files.note(&path);
        return Err(format!(
            "{name} was not written, as it has changed since you last saw it. Read it again and \
             keep that change, or repeat this call to overwrite it."
        ));
    }
    if let Some(line) = text::first_line_not_utf8(&whole_lines_at_start(&path)) {
        return Err(format!(
            "{name} was not written. It is not UTF-8 (see line {line}), and what you cannot see of \
             it would be lost. Use edit, or convert or remove it in bash."
        ));
    }
    let folder = files::parent(&path);
    std::fs::create_dir_all(folder).map_err(|error| file_error(&error, "mkdir", folder))?;
    files::replace(&path, content.as_bytes(), 0o666)
        .map_err(|error| file_error(&error, "open", &path))?;
    workspace.seen_files.note(&path);
    Ok(format!("Successfully wrote {} bytes to {name}", content.len()).into())
}

/// Empty if there is no such file. A cut inside a line might be inside a character.
fn whole_lines_at_start(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    let _ =
        File::open(path).and_then(|file| file.take(SNIFFED_BYTES as u64).read_to_end(&mut start));
    if start.len() == SNIFFED_BYTES {
        start.truncate(memchr::memrchr(b'\n', &start).unwrap_or(0));
    }
    start
}
