//! `ls`: one folder's entries.

use super::arguments::{Arguments, Type, optional};
use super::output::{Ran, file_error, listing};
use super::{Action, Context, Tool, walk};

pub static TOOL: Tool = Tool {
    name: "ls",
    alias: "ls",
    description: "List a folder in alphabetical order, with hidden entries, and with / after each folder.",
    parameters: &[
        optional("path", Type::Text, "The folder; by default the working folder"),
        optional("limit", Type::Number, "The most entries to return; by default 500"),
    ],
    action: Action::Search(run),
};

fn run(context: &Context, arguments: &Arguments) -> Ran {
    let folder = walk::root(context, arguments.text("path"))?;
    if !folder.is_dir() {
        return Err(format!("Not a directory: {}", folder.display()));
    }
    let entries = folder.read_dir().map_err(|error| file_error(&error, "scandir", &folder))?;
    let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    if names.is_empty() {
        return Ok("(empty directory)".to_owned().into());
    }
    names.sort_by_cached_key(|name| (name.to_string_lossy().to_lowercase(), name.clone()));
    let limit = arguments.count("limit").unwrap_or(500);
    let row = |name: &std::ffi::OsString| {
        format!("{}{}", name.display(), if folder.join(name).is_dir() { "/" } else { "" })
    };
    let rows: Vec<String> = names.iter().take(limit).map(row).collect();
    let more = (names.len() > limit)
        .then(|| format!("{limit} entries limit reached. Use limit={} for more", limit * 2));
    Ok(listing(&rows, more, None))
}
