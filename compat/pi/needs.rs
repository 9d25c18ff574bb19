//! What in a set-up only pi's own code can do. Any of it starts the host.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::discovery::{self, Source};
use super::scan::Kind;
use super::setup::{Setup, read_json};
use super::{packages, patterns, tools};

const TOOLS_OF_PI: [&str; 3] = ["codemode", "tool_search", "powershell"];

/// As an error, it tells a caller that can start the host to do so.
#[derive(Debug)]
pub enum Need {
    /// By its name, and the file or the package that holds it.
    Extension(String, PathBuf),
    /// pi would have to install or resolve it.
    Package(String),
    McpServer(String),
    Tool(String),
    /// A template or a skill, called with a slash.
    Command(String),
    /// Something about the model, its server or its login.
    Model(String),
    Setting(&'static str),
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Extension(name, _) => write!(out, "the extension {name}"),
            Self::Package(name) => write!(out, "the package {name}, which pi has yet to resolve"),
            Self::McpServer(name) => write!(out, "pi's MCP server {name}"),
            Self::Tool(name) => write!(out, "pi's tool {name}"),
            Self::Command(name) => write!(out, "{name}, which its recent prompts use"),
            Self::Model(what) => out.write_str(what),
            Self::Setting(name) => write!(out, "pi's setting {name}"),
        }
    }
}

impl std::error::Error for Need {}

impl Need {
    /// Whether `--no-extensions` does away with it.
    pub fn is_extension(&self) -> bool {
        !matches!(self, Self::Model(_) | Self::Setting(_))
    }
}

/// All but those of the model.
pub fn of(setup: &Setup) -> Result<Vec<Need>> {
    let mut needs = extensions(setup);
    if !setup.skips_extensions() {
        for package in packages::all(setup) {
            if !package.is_readable() {
                needs.push(Need::Package(package.source.into()));
            }
        }
        needs.extend(servers(setup)?);
        let asked = tools::asked_for(setup);
        let of_pi = asked.iter().filter(|name| TOOLS_OF_PI.contains(&&***name));
        needs.extend(of_pi.cloned().map(Need::Tool));
    }
    if *setup.setting("/images/autoResize") == false {
        needs.push(Need::Setting("images.autoResize"));
    }
    if setup.variable("PI_CACHE_RETENTION") == Some("long") {
        needs.push(Need::Setting("PI_CACHE_RETENTION"));
    }
    Ok(needs)
}

/// Fails with the first [`Need`]. It may be a permission gate, so it is never left out in silence.
pub fn ensure_none(setup: &Setup) -> Result<()> {
    match of(setup)?.into_iter().next() {
        Some(need) => Err(need.into()),
        None => Ok(()),
    }
}

fn extensions(setup: &Setup) -> Vec<Need> {
    let mut needs = Vec::new();
    for found in discovery::enabled(setup, Kind::Extensions) {
        match found.source {
            Source::Flag => {}
            Source::Package { name, .. } => needs.push(Need::Extension(name, found.place)),
            _ => needs.push(Need::Extension(
                found.path.display().to_string(),
                found.path,
            )),
        }
    }
    // Such a flag may also name a package to fetch, or one that is built in.
    for given in &setup.flags.extension {
        needs.push(Need::Extension(given.clone(), setup.cwd.join(given)));
    }
    needs.dedup_by_key(|need| need.to_string());
    needs
}

fn servers(setup: &Setup) -> Result<Vec<Need>> {
    let switch = |(_, settings): &(PathBuf, Value)| {
        let listed = patterns::texts(&settings["extensions"]);
        let named = listed.into_iter().rfind(|one| one.ends_with("builtin:mcp"));
        named.map(|entry| !entry.starts_with(['-', '!']))
    };
    if setup.flags.no_mcp || setup.scopes.iter().find_map(switch) == Some(false) {
        return Ok(Vec::new());
    }
    // A project's entry may only switch one of the user's on or off.
    let mut servers = Value::Object(Default::default());
    for (folder, _) in setup.scopes.iter().rev() {
        if let Some(listed) = read_json(&folder.join("mcp.json"))?.get("mcpServers") {
            for (name, server) in listed.as_object().into_iter().flatten() {
                servers[name] = server["enabled"].clone();
            }
        }
    }
    let all = servers.as_object().into_iter().flatten();
    let enabled = all.filter(|(_, is_enabled)| **is_enabled != false);
    Ok(enabled
        .map(|(name, _)| Need::McpServer(name.clone()))
        .collect())
}
