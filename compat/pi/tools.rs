//! Which tools pi would offer, by its settings and its flags.

use super::patterns;
use super::setup::Setup;
use crate::tools;

const USUAL: [&str; 4] = ["read", "bash", "edit", "write"];

fn is_change(entry: &str) -> bool {
    entry.starts_with(['+', '-'])
}

/// Plain names replace the selection, and then `+name` and `-name` change it.
fn apply(selection: &mut Vec<String>, list: &[&str]) {
    if list.is_empty() || !list.iter().all(|entry| is_change(entry)) {
        let plain = list.iter().filter(|entry| !is_change(entry));
        *selection = plain.map(|name| name.to_string()).collect();
    }
    for entry in list {
        if let Some(name) = entry.strip_prefix('+') {
            selection.push(name.into());
        } else if let Some(name) = entry.strip_prefix('-') {
            selection.retain(|selected| selected != name);
        }
    }
}

/// Each is a name, perhaps of a tool that nobody has, or a glob.
pub fn asked_for(setup: &Setup) -> Vec<String> {
    let flags = &setup.flags;
    let mut selection = USUAL.map(String::from).to_vec();
    for (_, settings) in setup.scopes.iter().rev() {
        if let Some(list) = settings.get("defaultTools") {
            apply(&mut selection, &patterns::texts(list));
        }
    }
    if flags.no_tools {
        selection.clear();
    }
    if let Some(given) = &flags.tools {
        let names = given.iter().map(|name| name.trim());
        let list: Vec<&str> = names.filter(|name| !name.is_empty()).collect();
        apply(&mut selection, &list);
    }
    selection.retain(|name| !is_excluded(setup, name));
    selection
}

fn is_excluded(setup: &Setup, name: &str) -> bool {
    let mut excluded = setup.flags.exclude_tools.iter();
    excluded.any(|pattern| patterns::fits_glob(pattern.trim(), name.as_ref()))
}

/// The value of our setting `tools`. Like pi, this passes over a name that no tool has.
pub fn as_setting(setup: &Setup) -> String {
    let asked = asked_for(setup);
    let mut names = tools::all_names();
    names.retain(|name| {
        let is_asked = asked
            .iter()
            .any(|pattern| patterns::fits_glob(pattern, name.as_ref()));
        is_asked && !is_excluded(setup, name)
    });
    if names.is_empty() {
        "none".into()
    } else {
        names.join(",")
    }
}
