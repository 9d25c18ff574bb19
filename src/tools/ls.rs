//! `ls`: one folder's entries.

use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::count;
use super::context::{Context, Workspace};
use super::output::{ToolOutcome, file_error, listing};
use super::{Effect, Tool, walk};

const DEFAULT_LIMIT: usize = 500;

pub struct Ls;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The folder; by default the working folder
    #[serde(default)]
    path: String,
    /// The most entries to return; by default 500
    limit: Option<f64>,
}

impl Tool for Ls {
    type Arguments = Arguments;
    const NAME: &str = "ls";
    const DESCRIPTION: &str =
        "List a folder in alphabetical order, with hidden entries, and with / after each folder.";
    const EFFECT: Effect = Effect::ReadsOnly;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context
            .on_thread(move |workspace| list(workspace, &arguments))
            .await
    }
}

fn list(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let folder = walk::root(workspace, &arguments.path)?;
    if !folder.is_dir() {
        return Err(format!("Not a directory: {}", folder.display()));
    }
    let entries = folder
        .read_dir()
        .map_err(|error| file_error(&error, "scandir", &folder))?;
    let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    if names.is_empty() {
        return Ok("(empty directory)".to_owned().into());
    }
    names.sort_by_cached_key(|name| (name.to_string_lossy().to_lowercase(), name.clone()));

    let limit = count(arguments.limit).unwrap_or(DEFAULT_LIMIT);
    let mut rows = Vec::new();
    for name in names.iter().take(limit) {
        let slash = if folder.join(name).is_dir() { "/" } else { "" };
        rows.push(format!("{}{slash}", name.display()));
    }
    let more = (names.len() > limit).then(|| {
        format!(
            "{limit} entries limit reached. Use limit={} for more",
            limit * 2
        )
    });
    Ok(listing(&rows, more, None))
}
