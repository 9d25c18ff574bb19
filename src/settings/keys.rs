//! Refuses a key that names no setting, since a misspelt limit must not pass for none.

use anyhow::{Result, bail};
use clap::ValueHint;

use super::given::Group;

pub fn keys_of<G: Group>() -> Vec<&'static str> {
    let flags = G::flags().get_arguments();
    flags.map(|flag| flag.get_id().as_str()).collect()
}

/// Those whose value is always a path.
pub fn keys_of_paths<G: Group>() -> Vec<&'static str> {
    let flags = G::flags().get_arguments();
    let of_paths = flags.filter(|flag| flag.get_value_hint() == ValueHint::FilePath);
    of_paths.map(|flag| flag.get_id().as_str()).collect()
}

pub fn check_key(key: &str, known: &[&str]) -> Result<()> {
    if known.contains(&key) {
        return Ok(());
    }
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(key, a).total_cmp(&likeness(key, b)));
    bail!(
        "{key:?} is not a setting; the nearest is {:?}",
        nearest.unwrap_or(&"")
    )
}

/// Shared pairs of letters find `tools` in `allowed_tools`, and edit distance finds it in `tolos`.
fn likeness(a: &str, b: &str) -> f64 {
    strsim::sorensen_dice(a, b) + strsim::normalized_damerau_levenshtein(a, b)
}
