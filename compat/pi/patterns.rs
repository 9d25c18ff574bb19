//! The patterns with which pi's settings and packages choose among files.
//!
//! A plain one is a glob that selects, and `!` begins one that excludes. `+` and `-` name one path
//! exactly, and have the last word.

use std::path::Path;

use serde_json::Value;

use crate::common::files;
use crate::common::json::items;

pub fn texts(list: &Value) -> Vec<&str> {
    items(list).filter_map(Value::as_str).collect()
}

pub fn is_override(entry: &str) -> bool {
    entry.starts_with(['!', '+', '-'])
}

pub fn is_glob(entry: &str) -> bool {
    entry.contains(['*', '?'])
}

pub fn fits_glob(pattern: &str, path: &Path) -> bool {
    // Most are plain names, and compiling those would take a tenth of the shim's start.
    if !pattern.contains(['*', '?', '[', '{', '\\']) {
        return path.as_os_str() == pattern;
    }
    let glob = globset::GlobBuilder::new(pattern)
        .literal_separator(true)
        .build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(path))
}

/// Patterns start from `base`.
pub fn allow(patterns: &[&str], file: &Path, base: &Path) -> bool {
    // A skill also goes by its folder.
    let folder = file.ends_with("SKILL.md").then(|| files::parent(file));
    let paths: Vec<&Path> = [file].into_iter().chain(folder).collect();
    let is_exactly = |pattern: &str| paths.contains(&&*base.join(files::expand_home(pattern)));
    let fits = |pattern: &str| {
        let pattern = files::expand_home(pattern).display().to_string();
        paths.iter().any(|path| {
            let spellings = [
                Some(*path),
                path.strip_prefix(base).ok(),
                path.file_name().map(Path::new),
            ];
            spellings
                .into_iter()
                .flatten()
                .any(|spelling| fits_glob(&pattern, spelling))
        })
    };
    let marked = |mark: char| {
        patterns
            .iter()
            .filter_map(move |one| one.strip_prefix(mark))
    };
    let selecting: Vec<&str> = patterns
        .iter()
        .copied()
        .filter(|one| !is_override(one))
        .collect();

    let is_selected = selecting.is_empty() || selecting.into_iter().any(fits);
    let is_left_in = is_selected && !marked('!').any(fits);
    (is_left_in || marked('+').any(is_exactly)) && !marked('-').any(is_exactly)
}
