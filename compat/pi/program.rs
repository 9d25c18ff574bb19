//! The command that runs real pi.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::common::files;

const NAME: &str = "pi";

/// The words of a `PI_COMMAND`.
pub fn command_words(given: Option<&str>) -> Result<Vec<String>> {
    let Some(given) = given else {
        return Ok(vec![on_path().display().to_string()]);
    };
    let words = if Path::new(given).is_file() {
        Some(vec![given.into()])
    } else {
        shlex::split(given)
    };
    words
        .filter(|words| !words.is_empty())
        .with_context(|| format!("PI_COMMAND is not a command: {given}"))
}

/// The words that start pi, and the flags that follow them.
pub fn split(words: &[String]) -> (&[String], &[String]) {
    // A wrapper may have flags of its own, before the word that names pi.
    let names_pi = |word: &String| {
        let name = Path::new(word).file_name();
        name.is_some_and(|name| name == NAME || name == "cli.js")
    };
    let start = words.iter().position(names_pi).unwrap_or(0);
    let is_flag = |at: &usize| words[*at].starts_with('-');
    let first_flag = (start + 1..words.len()).find(is_flag);
    words.split_at(first_flag.unwrap_or(words.len()))
}

/// The shim may itself be on PATH under pi's name.
fn on_path() -> PathBuf {
    let shim = files::without_links(&files::sibling_program(crate::compat::usage::SHIM));
    let own = std::env::current_exe().unwrap_or_default();
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|folder| folder.join(NAME));
    let is_real = |path: &PathBuf| {
        let target = files::without_links(path);
        path.is_file() && target != shim && target != own
    };
    candidates.find(is_real).unwrap_or(NAME.into())
}
