//! Finds skills: folders whose `SKILL.md` says when it is of use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::common::document::Document;
use crate::sys::stdio::note;

/// Deep enough for any grouping, and an end to a cycle of links.
const MAX_DEPTH: usize = 6;
const USUAL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
const KEYS_OFTEN_NOT_YAML: [&str; 4] = [
    "argument_hint",
    "allowed_tools",
    "when_to_use",
    "description",
];

pub struct Skill {
    pub name: String,
    pub description: String,
    pub path: PathBuf,
    /// Only a user may call on it.
    pub hidden: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    disable_model_invocation: bool,
}

/// Nearest first.
pub fn usual_places(cwd: &Path) -> impl Iterator<Item = PathBuf> {
    cwd.ancestors()
        .map(Path::to_owned)
        .chain(crate::common::files::home())
        .flat_map(|folder| USUAL_FOLDERS.map(|name| folder.join(name)))
}

/// Of two skills with one name, the earlier place's wins. A broken one gets a note.
pub fn discover(places: &[PathBuf]) -> Vec<Skill> {
    let mut skills: Vec<Skill> = Vec::new();
    for path in places.iter().flat_map(|place| files_under(place, 0)) {
        match read(&path) {
            Ok(skill) if skills.iter().any(|known| known.name == skill.name) => {}
            Ok(skill) => skills.push(skill),
            Err(error) => note(format_args!("agent: skipping a skill: {error:#}")),
        }
    }
    skills
}

pub fn files_under(place: &Path, depth: usize) -> Vec<PathBuf> {
    if !place.exists() {
        return Vec::new();
    }
    let candidates = [place.join("SKILL.md"), place.join("skill.md")]
        .into_iter()
        .chain((depth == 0).then(|| place.into()));
    if let Some(file) = candidates.into_iter().find(|path| path.is_file()) {
        return vec![file];
    }
    let entries = place
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|_| depth < MAX_DEPTH);
    let is_searched = |name: &str| !name.starts_with('.') && name != "node_modules";
    let mut inner: Vec<_> = entries
        .filter(|entry| is_searched(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    inner.sort();
    inner
        .iter()
        .flat_map(|path| files_under(path, depth + 1))
        .collect()
}

/// People write `description: Use when: asked` and `argument-hint: [a] [b]`, which are not YAML and
/// yet are plain. So each such line is taken as text.
fn front_matter(mut document: Document) -> Result<FrontMatter> {
    let mut parsed = document.front_matter();
    for key in KEYS_OFTEN_NOT_YAML {
        if let Some(written) = document.rest_of_line(key).filter(|_| parsed.is_err()) {
            document.set(key, Some(&written.into()));
            parsed = document.front_matter();
        }
    }
    parsed
}

pub fn read(path: &Path) -> Result<Skill> {
    let front = front_matter(Document::read(path)?)?;
    let description = front
        .description
        .with_context(|| format!("{} has no description", path.display()))?;
    let folder_name = || {
        crate::common::files::parent(path)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    Ok(Skill {
        name: front.name.unwrap_or_else(folder_name),
        description: crate::common::text::preview(&description, 2048),
        path: path.into(),
        hidden: front.disable_model_invocation,
    })
}
