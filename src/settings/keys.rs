//! Refuses a key that names no setting, since a misspelt limit must not pass for none.

use anyhow::{Result, bail};

use super::given::{Group, fields_of};

pub fn keys_of<G: Group>() -> Vec<String> {
    fields_of(&G::default())
        .into_iter()
        .map(|(key, _)| key)
        .collect()
}

pub fn check_key(key: &str, known: &[String]) -> Result<()> {
    if known.iter().any(|known| known == key) {
        return Ok(());
    }
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(key, a).total_cmp(&likeness(key, b)));
    bail!(
        "{key:?} is not a setting; the nearest is {:?}",
        nearest.map_or("", String::as_str)
    )
}

/// Shared pairs of letters find `tools` in `allowed_tools`, and edit distance finds it in `tolos`.
fn likeness(a: &str, b: &str) -> f64 {
    strsim::sorensen_dice(a, b) + strsim::normalized_damerau_levenshtein(a, b)
}
