//! `find`: files by glob.

use std::path::Path;

use ignore::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::count;
use super::context::{Context, Workspace};
use super::output::{ToolOutcome, listing};
use super::walk::{self, Glob};
use super::{Effect, Tool};

const DEFAULT_LIMIT: usize = 1000;

pub struct Find;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A glob, such as *.rs or src/**/*.json
    pattern: String,
    /// The folder to search; by default the working folder
    #[serde(default)]
    path: String,
    /// The most results to return; by default 1000
    limit: Option<f64>,
}

impl Tool for Find {
    type Arguments = Arguments;
    const NAME: &str = "find";
    const DESCRIPTION: &str =
        "List the files and folders that match a glob, leaving out what .gitignore does.";
    const EFFECT: Effect = Effect::ReadsOnly;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context
            .on_thread(move |workspace| find(workspace, &arguments))
            .await
    }
}

fn find(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let root = walk::root(workspace, &arguments.path)?;
    let limit = count(arguments.limit).unwrap_or(DEFAULT_LIMIT);
    let ignore_case = !arguments.pattern.contains(char::is_uppercase);
    let glob = Glob::new(&arguments.pattern, ignore_case, workspace, &root)?;
    let visit = |entry: &DirEntry, path: &Path| {
        if entry.depth() == 0 || !glob.matches(entry) {
            return Vec::new();
        }
        let slash = if entry.file_type().is_some_and(|kind| kind.is_dir()) {
            "/"
        } else {
            ""
        };
        vec![format!("{}{slash}", path.display())]
    };
    let mut found = walk::gather(workspace, &root, limit, || visit);
    if found.is_empty() {
        return Ok("No files found matching pattern".to_owned().into());
    }
    let more = (found.len() > limit).then(|| walk::limit_notice(limit, "results"));
    found.truncate(limit);
    Ok(listing(&found, more, None))
}
