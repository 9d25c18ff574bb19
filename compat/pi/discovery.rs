//! The extensions, skills and prompt templates that pi would load here, in pi's order.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::scan::{self, Kind};
use super::setup::Setup;
use super::{packages, patterns};
use crate::common::files;

pub struct Found {
    pub path: PathBuf,
    /// The file or the folder in which it was looked for.
    pub place: PathBuf,
    pub source: Source,
    is_on: bool,
}

#[derive(Clone)]
pub enum Source {
    /// Named in the settings.
    Listed {
        is_projects: bool,
    },
    /// In one of the usual folders below `base`.
    Usual {
        is_projects: bool,
        base: PathBuf,
    },
    Package {
        is_projects: bool,
        name: String,
    },
    Flag,
}

impl Found {
    /// pi's `sourceInfo`.
    pub fn describe(&self) -> Value {
        let scope = |is_projects: &bool| if *is_projects { "project" } else { "user" };
        let (source, scope, origin, base) = match &self.source {
            Source::Listed { is_projects } => ("local", scope(is_projects), "top-level", None),
            Source::Usual { is_projects, base } => {
                ("auto", scope(is_projects), "top-level", Some(base))
            }
            Source::Package { is_projects, name } => {
                (&**name, scope(is_projects), "package", Some(&self.place))
            }
            Source::Flag => ("local", "temporary", "top-level", None),
        };
        super::without_nulls(json!({
            "path": self.path.to_string_lossy(),
            "source": source,
            "scope": scope,
            "origin": origin,
            "baseDir": base.map(|base| base.to_string_lossy()),
        }))
    }

    /// Of two with one name, the lower rank wins.
    fn rank(&self) -> u8 {
        match self.source {
            Source::Listed { is_projects: true } => 0,
            Source::Usual {
                is_projects: true, ..
            } => 1,
            Source::Listed { .. } => 2,
            Source::Usual { .. } => 3,
            Source::Package { .. } => 4,
            Source::Flag => 5,
        }
    }
}

pub fn enabled(setup: &Setup, kind: Kind) -> Vec<Found> {
    let flags = &setup.flags;
    let (named, is_off) = match kind {
        Kind::Extensions => (&flags.extension, setup.skips_extensions()),
        Kind::Skills => (&flags.skill, flags.no_skills),
        Kind::Prompts => (&flags.prompt_template, flags.no_prompt_templates),
    };
    let mut found = Vec::new();
    if !is_off {
        found.extend(in_packages(setup, kind));
        found.extend(in_settings(setup, kind));
        found.extend(in_usual_folders(setup, kind));
    }
    // The first mention of a file decides whether it is on.
    let mut seen = HashSet::new();
    found.retain(|one| seen.insert(files::without_links(&one.path)) && one.is_on);
    found.sort_by_key(Found::rank);
    for given in named {
        let place = setup.cwd.join(files::expand_home(given));
        let paths = scan::files_at(&place, kind);
        found.extend(all_of(paths, &place, &Source::Flag, |_| true));
    }
    found
}

fn all_of(
    paths: Vec<PathBuf>,
    place: &Path,
    source: &Source,
    is_on: impl Fn(&Path) -> bool,
) -> Vec<Found> {
    let found = |path: PathBuf| Found {
        is_on: is_on(&path),
        path,
        place: place.into(),
        source: source.clone(),
    };
    paths.into_iter().map(found).collect()
}

fn in_packages(setup: &Setup, kind: Kind) -> Vec<Found> {
    let mut found = Vec::new();
    for package in packages::all(setup) {
        let source = Source::Package {
            is_projects: package.is_projects,
            name: package.source.into(),
        };
        for (path, is_on) in package.files(kind) {
            found.extend(all_of(vec![path], &package.root, &source, |_| is_on));
        }
    }
    found
}

fn in_settings(setup: &Setup, kind: Kind) -> Vec<Found> {
    let mut found = Vec::new();
    for (folder, settings) in &setup.scopes {
        let source = Source::Listed {
            is_projects: *folder != setup.agent_dir,
        };
        let (chosen, named): (Vec<&str>, Vec<&str>) = patterns::texts(&settings[kind.name()])
            .into_iter()
            .partition(|entry| patterns::is_override(entry) || patterns::is_glob(entry));
        for entry in named {
            let place = folder.join(files::expand_home(entry.trim_start_matches("./")));
            let is_on = |path: &Path| patterns::allow(&chosen, path, folder);
            found.extend(all_of(scan::files_at(&place, kind), &place, &source, is_on));
        }
    }
    found
}

fn in_usual_folders(setup: &Setup, kind: Kind) -> Vec<Found> {
    let mut found = Vec::new();
    for (folder, settings) in &setup.scopes {
        let is_projects = *folder != setup.agent_dir;
        let mut overrides = patterns::texts(&settings[kind.name()]);
        overrides.retain(|entry| patterns::is_override(entry));
        let mut bases = vec![folder.clone()];
        if kind == Kind::Skills {
            bases.extend(shared_folders(setup, is_projects));
        }
        for base in bases {
            let place = base.join(kind.name());
            let paths = match kind {
                Kind::Skills if base != *folder => scan::shared_skills_in(&place),
                Kind::Prompts => scan::markdown_in(&place, Some(1)),
                _ => scan::files_at(&place, kind),
            };
            let is_on = |path: &Path| patterns::allow(&overrides, path, &base);
            let source = Source::Usual {
                is_projects,
                base: base.clone(),
            };
            found.extend(all_of(paths, &place, &source, is_on));
        }
    }
    found
}

/// The user's `.agents`, or those from the working folder up to the top of its repository.
fn shared_folders(setup: &Setup, is_projects: bool) -> Vec<PathBuf> {
    let users = setup.home().map(|home| home.join(".agents"));
    if !is_projects {
        return users.into_iter().collect();
    }
    let mut folders = Vec::new();
    for folder in setup.cwd.ancestors() {
        folders.push(folder.join(".agents"));
        if folder.join(".git").exists() {
            break;
        }
    }
    folders.retain(|folder| Some(folder) != users.as_ref());
    folders
}
