//! Finds the files of standing instructions, such as `AGENTS.md`, and those that they import.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pulldown_cmark::{Event, Parser, Tag};

use crate::common::{files, text};
use crate::sys::stdio::note;

const NAMES: [&str; 8] = [
    "AGENTS.override.md",
    "AGENTS.md",
    "AGENTS.MD",
    "agents.md",
    "Agents.md",
    "CLAUDE.md",
    "CLAUDE.MD",
    "claude.md",
];
/// The only kind of context file in which `@path` is an import.
const IMPORTING_NAME: &str = "CLAUDE.md";
const MOST_HOPS: usize = 5;
const OPENING_MARKS: [char; 5] = ['(', '[', '"', '\'', '*'];
const CLOSING_MARKS: [char; 11] = [')', ']', '"', '\'', '*', '.', ',', ';', ':', '!', '?'];

pub struct ContextFile {
    pub path: PathBuf,
    pub content: String,
}

/// The user's own file, and then those from the root down to the working folder. Each is followed by
/// its imports.
pub fn read_all(cwd: &Path) -> Result<Vec<ContextFile>> {
    let mut found = Vec::new();
    if let Some(path) = files::config_dir().and_then(|folder| in_folder(&folder)) {
        add(&mut found, path, Path::new("/"))?;
    }
    let folders: Vec<&Path> = cwd.ancestors().collect();
    for folder in folders.into_iter().rev() {
        if let Some(path) = in_folder(folder) {
            add(&mut found, path, folder)?;
        }
    }
    Ok(found)
}

pub fn paths(cwd: &Path) -> Result<Vec<PathBuf>> {
    Ok(read_all(cwd)?.into_iter().map(|file| file.path).collect())
}

/// The one context file of a folder.
fn in_folder(folder: &Path) -> Option<PathBuf> {
    NAMES
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

/// Imports must lie in `bounds`, or a cloned project could have any of the user's files sent out.
fn add(found: &mut Vec<ContextFile>, path: PathBuf, bounds: &Path) -> Result<()> {
    // `AGENTS.md` is often a link to the file that imports.
    let target = files::without_links(&path);
    let name = target.file_name().unwrap_or_default();
    let imports = [name, path.file_name().unwrap_or_default()]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(IMPORTING_NAME));
    let hops = if imports { MOST_HOPS } else { 0 };
    add_with_imports(found, path, &files::without_links(bounds), hops)
}

fn add_with_imports(
    found: &mut Vec<ContextFile>,
    path: PathBuf,
    bounds: &Path,
    hops_left: usize,
) -> Result<()> {
    let target = files::without_links(&path);
    if found
        .iter()
        .any(|file| files::without_links(&file.path) == target)
    {
        return Ok(());
    }
    let content = text::read_authored(&path)?;
    let mentioned = if hops_left > 0 {
        mentioned_files(&content, files::parent(&path))
    } else {
        Vec::new()
    };
    found.push(ContextFile {
        path: path.clone(),
        content,
    });
    for import in mentioned {
        let added = if import.starts_with(bounds) {
            add_with_imports(found, import, bounds, hops_left - 1)
        } else {
            Err(anyhow::anyhow!(
                "{} is outside {}; name it with --append-system-prompt",
                import.display(),
                bounds.display()
            ))
        };
        if let Err(error) = added {
            let importer = path.display();
            note(format_args!(
                "agent: {importer}: skipping an import: {error:#}"
            ));
        }
    }
    Ok(())
}

/// The files named as `@path` outside code. A word that names no file, such as `@team`, is only a word.
fn mentioned_files(markdown: &str, folder: &Path) -> Vec<PathBuf> {
    // A NUL holds the place of an escaped space, which does not end a word.
    let prose = without_code(markdown).replace("\\ ", "\0");
    let file_named_by = |word: &str| {
        let written = word.trim_start_matches(OPENING_MARKS).strip_prefix('@')?;
        let written = written.split('#').next()?.trim_end_matches(CLOSING_MARKS);
        let path = folder.join(files::expand_home(&written.replace('\0', " ")));
        path.is_file().then(|| files::without_links(&path))
    };
    prose.split_whitespace().filter_map(file_named_by).collect()
}

fn without_code(markdown: &str) -> String {
    let mut prose = String::new();
    let mut copied = 0;
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            prose.extend([&markdown[copied..range.start], " "]);
            copied = range.end;
        }
    }
    prose + &markdown[copied..]
}
