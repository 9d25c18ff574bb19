//! pi's folders and settings, and whether it trusts the project.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::flags::Flags;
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

/// With nobody to ask, pi trusts a project only if it has been told to.
fn trusts_project(flags: &Flags, agent_dir: &Path, users: &Value, cwd: &Path) -> Result<bool> {
    if flags.approve || flags.no_approve {
        return Ok(flags.approve);
    }
    let decisions = read_json(&agent_dir.join("trust.json"))?;
    let decided = files::without_links(cwd)
        .ancestors()
        .find_map(|folder| decisions[&*folder.to_string_lossy()].as_bool());
    Ok(decided.unwrap_or(users["defaultProjectTrust"] == "always"))
}

impl Setup {
    /// As pi would find it here, with these flags.
    pub fn own(flags: Vec<String>) -> Result<Self> {
        Self::load(
            Flags::read(flags)?,
            own_environment(),
            files::working_dir()?,
        )
    }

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
        if trusts_project(&flags, &agent_dir, &scopes[0].1, &cwd)? {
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

    pub fn home(&self) -> Option<PathBuf> {
        self.variable("HOME")
            .map(PathBuf::from)
            .or_else(files::home)
    }

    /// Those that a flag names are loaded even so.
    pub fn skips_extensions(&self) -> bool {
        self.flags.no_extensions || self.variable("PI_SHIM_NO_EXTENSIONS") == Some("1")
    }

    /// For a setting that a project cannot make.
    pub fn users_setting(&self, name: &str) -> &Value {
        self.scopes
            .last()
            .map_or(&Value::Null, |(_, users)| &users[name])
    }

    /// How many messages a queue gives at once: `all` or `one-at-a-time`.
    pub fn queue_mode(&self, pointer: &str) -> &str {
        let older = self.setting("/queueMode").as_str();
        self.setting(pointer)
            .as_str()
            .or(older.filter(|_| pointer == "/steeringMode"))
            .unwrap_or("one-at-a-time")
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
}
