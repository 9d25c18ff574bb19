//! Which files in a folder pi takes for extensions, for skills and for prompt templates.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::patterns;
use super::setup::read_json;
use crate::common::files;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Extensions,
    Skills,
    Prompts,
}

impl Kind {
    /// The name of its folder, and of its list in settings and in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Extensions => "extensions",
            Self::Skills => "skills",
            Self::Prompts => "prompts",
        }
    }
}

/// A place may be one file, or missing.
pub fn files_at(place: &Path, kind: Kind) -> Vec<PathBuf> {
    if place.is_file() {
        return vec![place.into()];
    }
    match kind {
        Kind::Extensions => extensions_in(place),
        Kind::Skills => skills_in(place, |folder| folder == place),
        Kind::Prompts => markdown_in(place, None),
    }
}

/// In `.agents/skills`, a loose Markdown file is a skill anywhere but at the top.
pub fn shared_skills_in(place: &Path) -> Vec<PathBuf> {
    skills_in(place, |folder| folder != place)
}

pub fn markdown_in(folder: &Path, depth: Option<usize>) -> Vec<PathBuf> {
    let mut found = walk(folder, depth);
    found.retain(|path| has_extension(path, &["md"]) && path.is_file());
    found
}

/// The `pi` field of the folder's `package.json`.
pub fn manifest_of(folder: &Path) -> Value {
    read_json(&folder.join("package.json"))
        .map(|mut package| package["pi"].take())
        .unwrap_or_default()
}

/// In order, without what is hidden or ignored, and without all that lies beside a `SKILL.md`.
pub fn walk(folder: &Path, depth: Option<usize>) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.parents(false)
        .git_global(false)
        .git_exclude(false)
        .require_git(false)
        .add_custom_ignore_filename(".fdignore")
        .follow_links(true)
        .max_depth(depth)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| {
            let belongs_to_skill = entry.file_name() != "SKILL.md"
                && entry.path().with_file_name("SKILL.md").is_file();
            entry.file_name() != "node_modules" && !belongs_to_skill
        });
    let entries = walk.build().flatten().filter(|entry| entry.depth() > 0);
    entries.map(ignore::DirEntry::into_path).collect()
}

fn has_extension(path: &Path, wanted: &[&str]) -> bool {
    let extension = path.extension().and_then(|text| text.to_str());
    extension.is_some_and(|text| wanted.contains(&text))
}

fn skills_in(place: &Path, has_loose_skills: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut found = markdown_in(place, None);
    found.retain(|path| path.ends_with("SKILL.md") || has_loose_skills(files::parent(path)));
    found
}

fn extensions_in(place: &Path) -> Vec<PathBuf> {
    let own = entry_points_of(place);
    if !own.is_empty() {
        return own;
    }
    let mut found = Vec::new();
    let mut inner: Vec<PathBuf> = place
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path())
        .collect();
    // One that an ignore file hides is still counted: the host then decides, and no gate is lost.
    inner.sort();
    for path in inner {
        if path.is_dir() {
            found.extend(entry_points_of(&path));
        } else if has_extension(&path, &["ts", "js"]) {
            found.push(path);
        }
    }
    found
}

fn entry_points_of(folder: &Path) -> Vec<PathBuf> {
    let manifest = manifest_of(folder);
    let existing = |names: Vec<&str>| -> Vec<PathBuf> {
        let paths = names.into_iter().map(|name| folder.join(name));
        paths.filter(|path| path.exists()).collect()
    };
    let listed = existing(patterns::texts(&manifest["extensions"]));
    if !listed.is_empty() {
        return listed;
    }
    let mut usual = existing(vec!["index.ts", "index.js"]);
    usual.truncate(1);
    usual
}
