//! pi's folders and settings, and what in them `agent` cannot honour.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::flags::Flags;
use crate::agentd::store::folder::names_in;
use crate::common::json::{items, string};
use crate::common::{files, text};

pub type Environment = HashMap<String, String>;

pub struct Setup {
    pub flags: Flags,
    /// That in which pi would run, which for a cutover is not ours.
    pub environment: Environment,
    pub cwd: PathBuf,
    pub agent_dir: PathBuf,
    /// Each folder with its `settings.json`: the project's if it is trusted, then the user's.
    pub scopes: Vec<(PathBuf, Value)>,
}

pub fn own_environment() -> Environment {
    crate::common::secrets::Environment::own().0
}

/// One of pi's JSON files, which may have comments. A missing one is empty.
pub fn read_json(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(json!({}));
    }
    let parsed: Value =
        jsonc_parser::parse_to_serde_value(&text::read_authored(path)?, &Default::default())
            .with_context(|| path.display().to_string())?;
    match parsed {
        Value::Null => Ok(json!({})),
        Value::Object(_) => Ok(parsed),
        _ => bail!("{}: line 1: expected a JSON object", path.display()),
    }
}

impl Setup {
    pub fn load(flags: Flags, environment: Environment, cwd: PathBuf) -> Result<Self> {
        let named = flags
            .agent_dir
            .as_ref()
            .or(environment.get("PI_CODING_AGENT_DIR"))
            .filter(|dir| !dir.is_empty());
        let usual = || {
            environment
                .get("HOME")
                .map(PathBuf::from)
                .or_else(files::home)
                .map(|home| home.join(".pi/agent"))
        };
        let agent_dir = named
            .map(|dir| cwd.join(files::expand_home(dir)))
            .or_else(usual)
            .context("there is no home folder; set PI_CODING_AGENT_DIR")?;
        let mut scopes = vec![(
            agent_dir.clone(),
            read_json(&agent_dir.join("settings.json"))?,
        )];
        let decisions = read_json(&agent_dir.join("trust.json"))?;
        let decided = cwd
            .ancestors()
            .find_map(|folder| decisions[&*folder.to_string_lossy()].as_bool());
        if !flags.no_approve
            && (flags.approve || decided.unwrap_or(scopes[0].1["defaultProjectTrust"] != "never"))
        {
            scopes.insert(
                0,
                (cwd.join(".pi"), read_json(&cwd.join(".pi/settings.json"))?),
            );
        }
        Ok(Self {
            flags,
            environment,
            cwd,
            agent_dir,
            scopes,
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn trusts_project(&self) -> bool {
        self.scopes.len() > 1
    }

    /// By its JSON pointer, such as `/retry/enabled`.
    pub fn setting(&self, pointer: &str) -> &Value {
        self.scopes
            .iter()
            .find_map(|(_, settings)| settings.pointer(pointer))
            .unwrap_or(&Value::Null)
    }

    /// Changes a setting here and in the user's `settings.json`, as pi does.
    pub fn save_setting(&mut self, pointer: &str, value: Value) -> Result<()> {
        let set = |settings: &mut Value| {
            let slot = pointer.split('/').skip(1).fold(settings, |parent, key| {
                if !parent.is_object() {
                    *parent = json!({});
                }
                &mut parent[key]
            });
            *slot = value.clone();
        };
        for (_, settings) in self.scopes.iter_mut() {
            set(settings);
        }
        let path = self.agent_dir.join("settings.json");
        let mut stored = read_json(&path)?;
        set(&mut stored);
        files::create_private_dir(&self.agent_dir)?;
        files::save(&path, format!("{stored:#}\n").as_bytes())
    }

    pub fn session_dir(&self) -> PathBuf {
        let named = self
            .flags
            .session_dir
            .as_deref()
            .or(self.variable("PI_CODING_AGENT_SESSION_DIR"))
            .or(self.setting("/sessionDir").as_str());
        let project = self
            .cwd
            .to_string_lossy()
            .trim_start_matches('/')
            .replace(['/', '\\', ':'], "-");
        named.map_or_else(
            || self.agent_dir.join(format!("sessions/--{project}--")),
            |dir| self.cwd.join(files::expand_home(dir)),
        )
    }

    /// Fails on anything that pi would run and we cannot. It may be a permission gate or a sandbox,
    /// so leaving it out in silence is not safe.
    pub fn refuse_unsupported(&self) -> Result<()> {
        if let Some(extension) = self.flags.extension.first() {
            bail!("pi extensions cannot run here, and one was asked for: {extension}");
        }
        if let Some(name) = ["shellPath", "shellCommandPrefix"]
            .iter()
            .find(|name| !string(self.setting(&format!("/{name}"))).is_empty())
        {
            bail!(
                "pi's setting {name} is not supported: commands run in plain bash. Remove it from settings.json"
            );
        }
        if self.flags.no_extensions || self.variable("PI_SHIM_NO_EXTENSIONS") == Some("1") {
            return Ok(());
        }
        let mut found = Vec::new();
        for (folder, settings) in &self.scopes {
            let discovered = names_in(&folder.join("extensions"))
                .into_iter()
                .map(|name| folder.join("extensions").join(name));
            let is_code = |path: &PathBuf| {
                path.is_dir()
                    || path
                        .extension()
                        .is_some_and(|end| end == "ts" || end == "js")
            };
            found.extend(
                discovered
                    .filter(is_code)
                    .map(|path| path.display().to_string()),
            );
            let listed = items(&settings["extensions"])
                .chain(items(&settings["packages"]))
                .map(|entry| string(entry.get("source").unwrap_or(entry)));
            found.extend(
                listed
                    .filter(|entry| !entry.starts_with(['!', '-']))
                    .map(String::from),
            );
            let servers = if self.flags.no_mcp {
                Value::Null
            } else {
                read_json(&folder.join("mcp.json"))?
            };
            found.extend(
                servers["mcpServers"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| format!("the MCP server {name}")),
            );
        }
        anyhow::ensure!(
            found.is_empty(),
            "pi extensions cannot run here, and pi would load: {}. To go on without them, pass --no-extensions or set PI_SHIM_NO_EXTENSIONS=1",
            found.join(", ")
        );
        Ok(())
    }
}
