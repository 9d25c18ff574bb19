//! The user's parts of pi's system prompt, as the settings that give them to `agent`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::discovery::{self, Found};
use super::scan::Kind;
use super::setup::Setup;
use crate::common::files;
use crate::runner::{context_files, skills};

const CONTEXT_FILE_NAMES: [&str; 5] = [
    "AGENTS.override.md",
    "AGENTS.md",
    "AGENTS.MD",
    "CLAUDE.md",
    "CLAUDE.MD",
];

fn shown(path: &Path) -> String {
    path.display().to_string()
}

pub fn settings(setup: &Setup) -> Value {
    let flags = &setup.flags;
    let nearest = |name: &str| {
        let mut paths = setup.scopes.iter().map(|(folder, _)| folder.join(name));
        paths.find(|path| path.is_file()).map(|path| shown(&path))
    };
    let mut appended = flags.append_system_prompt.clone();
    if appended.is_empty() && !flags.hides_appended_file {
        appended.extend(nearest("APPEND_SYSTEM.md"));
    }
    let mut finds_context = false;
    if !flags.no_context_files {
        appended.extend(context_file(&setup.agent_dir).as_deref().map(shown));
        let wanted = project_context(setup);
        // Left to `agent`, the list follows the project after a cutover.
        finds_context = context_files::paths(&setup.cwd).is_ok_and(|own| own == wanted);
        if !finds_context {
            appended.extend(wanted.iter().map(|path| shown(path)));
        }
    }
    json!({
        "system_prompt": flags.system_prompt.clone().or_else(|| nearest("SYSTEM.md")),
        "append_system_prompt": appended,
        "context_files": finds_context,
        "skills": skill_places(&skills_of(setup)),
        "find_skills": false,
    })
}

fn context_file(folder: &Path) -> Option<PathBuf> {
    let mut paths = CONTEXT_FILE_NAMES.iter().map(|name| folder.join(name));
    paths.find(|path| path.is_file())
}

/// From the root down.
fn project_context(setup: &Setup) -> Vec<PathBuf> {
    let shadowed = shadowed_by_worktree(&setup.cwd);
    let folders = setup.cwd.ancestors();
    let mut paths: Vec<PathBuf> = folders
        .filter(|folder| *folder != setup.agent_dir)
        .filter_map(context_file)
        .filter(|path| Some(path) != shadowed.as_ref())
        .collect();
    paths.reverse();
    paths
}

/// A git worktree inside its own repository has a copy of that repository's file, and pi reads only the copy.
fn shadowed_by_worktree(cwd: &Path) -> Option<PathBuf> {
    let worktree = cwd.ancestors().find(|one| one.join(".git").exists())?;
    let pointer = std::fs::read_to_string(worktree.join(".git")).ok()?;
    let git_dir = files::without_links(&worktree.join(pointer.strip_prefix("gitdir:")?.trim()));
    let mut outer = worktree.ancestors().skip(1);
    let main = outer.find(|one| git_dir.starts_with(one.join(".git/worktrees")))?;
    Some(main.join(context_file(worktree)?.file_name()?))
}

/// A loose Markdown file, such as a README, is a skill only if it describes itself as one.
pub fn skills_of(setup: &Setup) -> Vec<Found> {
    let mut found = discovery::enabled(setup, Kind::Skills);
    found.retain(|one| one.path.ends_with("SKILL.md") || skills::read(&one.path).is_ok());
    found
}

/// A whole folder where `agent` finds just the same in it, so that skills may come and go there.
fn skill_places(found: &[Found]) -> Vec<String> {
    let mut places = Vec::new();
    for group in found.chunk_by(|a, b| a.place == b.place) {
        let paths = group.iter().map(|one| &one.path);
        let place = &group[0].place;
        if paths.clone().eq(&skills::files_under(place, 0)) {
            places.push(shown(place));
        } else {
            places.extend(paths.map(|path| shown(path)));
        }
    }
    places
}
