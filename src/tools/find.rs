//! `find`: files by glob.

use std::path::Path;

use ignore::DirEntry;

use super::arguments::{Arguments, Type, optional, required};
use super::output::{Ran, listing};
use super::walk::{self, Glob};
use super::{Action, Context, Tool};

pub static TOOL: Tool = Tool {
    name: "find",
    alias: "find",
    description: "List the files and folders that match a glob, leaving out what .gitignore does.",
    parameters: &[
        required("pattern", Type::Text, "A glob, such as *.rs or src/**/*.json"),
        optional("path", Type::Text, "The folder to search; by default the working folder"),
        optional("limit", Type::Number, "The most results to return; by default 1000"),
    ],
    action: Action::Search(run),
};

fn run(context: &Context, arguments: &Arguments) -> Ran {
    let root = walk::root(context, arguments.text("path"))?;
    let (pattern, limit) = (arguments.text("pattern"), arguments.count("limit").unwrap_or(1000));
    let glob = Glob::new(pattern, !pattern.contains(char::is_uppercase))?;
    let visit = |entry: &DirEntry, path: &Path| {
        let slash = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" };
        (entry.depth() > 0 && glob.matches(entry))
            .then(|| format!("{}{slash}", path.display()))
            .into_iter()
            .collect()
    };
    let found: Vec<String> = walk::gather(context, &root, limit, || visit);
    if found.is_empty() {
        return Ok("No files found matching pattern".to_owned().into());
    }
    let more = (found.len() > limit).then(|| {
        format!(
            "{limit} results limit reached. Use limit={} for more, or refine pattern",
            limit * 2
        )
    });
    Ok(listing(&found[..found.len().min(limit)], more, None))
}
