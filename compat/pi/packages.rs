//! The packages that pi's settings name, where pi has installed them, and what each holds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::patterns;
use super::scan::{self, Kind};
use super::setup::Setup;
use crate::common::files;
use crate::common::json::{items, string};

const MANIFEST_LISTS: [&str; 4] = ["extensions", "skills", "prompts", "themes"];

pub struct Package<'a> {
    pub source: &'a str,
    pub root: PathBuf,
    pub is_projects: bool,
    /// Its entry in the settings, which may narrow it.
    entry: &'a Value,
}

/// One that the project and the user both name is the project's.
pub fn all(setup: &Setup) -> Vec<Package<'_>> {
    let mut seen = HashSet::new();
    let mut packages = Vec::new();
    for (folder, settings) in &setup.scopes {
        for entry in items(&settings["packages"]) {
            let source = string(entry.get("source").unwrap_or(entry)).trim();
            let place = place_of(source);
            if seen.insert(place.clone()) {
                packages.push(Package {
                    source,
                    root: folder.join(place),
                    is_projects: *folder != setup.agent_dir,
                    entry,
                });
            }
        }
    }
    packages
}

/// From the folder of the settings that name it.
fn place_of(source: &str) -> PathBuf {
    // The name of an npm package may begin with an `@` of its own.
    let without_version = |name: &str| match name.rsplit_once('@') {
        Some((bare, _)) if !bare.is_empty() => bare.to_owned(),
        _ => name.to_owned(),
    };
    if let Some(name) = source.strip_prefix("npm:") {
        return Path::new("npm/node_modules").join(without_version(name.trim()));
    }
    if !source.starts_with("git:") && !source.contains("://") {
        return files::expand_home(source);
    }
    let address = source
        .split_once("://")
        .map_or(source.trim_start_matches("git:"), |(_, rest)| rest);
    let address = without_version(address.trim_start_matches("git@")).replacen(':', "/", 1);
    Path::new("git").join(address.trim_end_matches(".git"))
}

impl Package<'_> {
    /// If not, only pi can tell what it holds: it may install it, or lay it over another.
    pub fn is_readable(&self) -> bool {
        self.root.exists() && self.entry["autoload"] != false
    }

    /// Each file, and whether the user's entry leaves it on.
    pub fn files(&self, kind: Kind) -> Vec<(PathBuf, bool)> {
        let filter = &self.entry[kind.name()];
        let chosen = patterns::texts(filter);
        let is_on = |file: &Path| {
            filter.is_null() || (!chosen.is_empty() && patterns::allow(&chosen, file, &self.root))
        };
        let mut files = Vec::new();
        for file in self.offered(kind) {
            files.push((file.clone(), is_on(&file)));
        }
        files
    }

    fn offered(&self, kind: Kind) -> Vec<PathBuf> {
        let manifest = scan::manifest_of(&self.root);
        let has_lists = MANIFEST_LISTS.iter().any(|name| !manifest[name].is_null());
        let is_filtered = self.entry.is_object();
        if manifest[kind.name()].is_array() || (has_lists && !is_filtered) {
            return self.listed(&patterns::texts(&manifest[kind.name()]), kind);
        }
        let has_folders = MANIFEST_LISTS
            .iter()
            .any(|name| self.root.join(name).exists());
        let is_one_extension = !has_folders && !has_lists && !self.source.starts_with("npm:");
        if is_one_extension && kind == Kind::Extensions {
            return scan::files_at(&self.root, kind);
        }
        scan::files_at(&self.root.join(kind.name()), kind)
    }

    fn listed(&self, entries: &[&str], kind: Kind) -> Vec<PathBuf> {
        let (overrides, named): (Vec<&str>, Vec<&str>) = entries
            .iter()
            .partition(|entry| patterns::is_override(entry));
        let mut files: Vec<PathBuf> = named
            .into_iter()
            .flat_map(|entry| self.places_of(entry.trim_start_matches("./")))
            .flat_map(|place| scan::files_at(&place, kind))
            .collect();
        files.retain(|file| patterns::allow(&overrides, file, &self.root));
        files
    }

    fn places_of(&self, entry: &str) -> Vec<PathBuf> {
        if !patterns::is_glob(entry) {
            return vec![self.root.join(entry)];
        }
        // The search begins below the part that is spelt out, which may be in `node_modules`.
        let spelt_out = entry.split('/').take_while(|part| !patterns::is_glob(part));
        let start = self.root.join(spelt_out.collect::<PathBuf>());
        let mut places = scan::walk(&start, None);
        places.retain(|path| {
            patterns::fits_glob(entry, path.strip_prefix(&self.root).unwrap_or(path))
        });
        places
    }
}
