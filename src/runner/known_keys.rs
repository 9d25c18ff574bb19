//! Which values are keys, and so must be masked.

use std::path::{Path, PathBuf};

use super::credentials::KEY_VARIABLE;
use crate::common::secrets::{Environment, Secrets, names_a_credential};
use crate::common::{files, text};
use crate::provider::entries::{self, Entries};
use crate::provider::presets::PRESETS;
use crate::tools::mcp;

/// Every key that we know of, whether or not this run uses it.
pub fn secrets(
    entries: &Entries,
    mut keys: Vec<String>,
    environment: &Environment,
    kept_variables: &[String],
) -> Secrets {
    let mut variables = vec![KEY_VARIABLE.to_owned(), entries::INLINE_VARIABLE.to_owned()];
    for preset in PRESETS
        .iter()
        .filter(|preset| !preset.key_variable.is_empty())
    {
        variables.push(preset.key_variable.into());
    }
    for entry in entries.iter() {
        variables.extend(entry.credential_variables());
        keys.extend(entry.literal_credentials());
    }
    keys.extend(
        variables
            .iter()
            .filter_map(|name| environment.get(name))
            .map(String::from),
    );
    keys.extend(keys_for_systemd(environment, &variables));

    let mut secrets = Secrets::new(keys);
    secrets.hide_variables(variables, environment, kept_variables);
    secrets
}

/// The same for a process with that environment, as far as its files can be read.
pub fn secrets_of(
    environment: &Environment,
    models_file: Option<&Path>,
    server_files: &[PathBuf],
) -> Secrets {
    let usual = |name: &str| Some(config_dir(environment)?.join(name));
    let mut server_keys = Vec::new();
    for path in server_files.iter().cloned().chain(usual("mcp.json")) {
        let servers = mcp::config::read(&[path], environment, text::read_authored);
        for server in servers.unwrap_or_default() {
            server_keys.extend(server.credentials());
        }
    }
    let mut all = secrets(&Entries::default(), server_keys, environment, &[]);

    let mut tables = Vec::new();
    for path in [models_file, usual("models.yaml").as_deref()]
        .into_iter()
        .flatten()
    {
        tables.extend(Entries::load(Some(path)));
    }
    if let Some(text) = environment.get(entries::INLINE_VARIABLE) {
        tables.extend(Entries::parse(text, ""));
    }
    for entries in &tables {
        all.add_keys_of(&secrets(entries, Vec::new(), environment, &[]));
    }
    all
}

fn config_dir(environment: &Environment) -> Option<PathBuf> {
    let home = environment.get("HOME").map(PathBuf::from);
    files::config_dir_with(|name| environment.get(name).map(String::from), home)
}

/// The names and the values, as written, in the file that our units read.
fn variables_for_systemd(environment: &Environment) -> Vec<(String, String)> {
    let file = config_dir(environment).and_then(|folder| std::fs::read(folder.join("env")).ok());
    let variable = |line: &str| {
        let (before, value) = line.split_once('=')?;
        Some((before.split_whitespace().last()?.into(), value.into()))
    };
    let content = text::decode(file.unwrap_or_default());
    content.lines().filter_map(variable).collect()
}

/// A tool can read that file whether or not systemd started us.
fn keys_for_systemd(environment: &Environment, key_variables: &[String]) -> Vec<String> {
    let mut keys = Vec::new();
    for (name, value) in &variables_for_systemd(environment) {
        if key_variables.contains(name) || names_a_credential(name) {
            // A shell reads the line in one way, and systemd in another.
            keys.extend(shlex::split(value).into_iter().flatten().take(1));
            keys.push(value.trim().trim_matches(['"', '\'']).into());
        }
    }
    keys
}
