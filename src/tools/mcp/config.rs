//! Files of servers, in the usual `mcpServers` shape.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use serde_with::{As, Same};

use crate::common::scalar::{as_typed, some_switch};
use crate::common::secrets::{Environment, up_to_a_value, without_likely_keys};
use crate::common::{document, files};

const NEEDS_PLACE: &str = "a server needs either a command or a url";

#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    pub transport: Transport,
    /// Its tools are offered just as it lists them.
    pub is_direct: bool,
    /// And gates take them for the runner's own, and not for a server's.
    pub is_built_in: bool,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio {
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<PathBuf>,
    },
    Http {
        url: String,
        headers: BTreeMap<String, String>,
        headers_command: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct File {
    #[serde(alias = "servers", alias = "mcp_servers", alias = "mcp-servers")]
    #[serde(alias = "mcpservers", alias = "McpServers", alias = "MCPServers")]
    mcp_servers: BTreeMap<String, Fields>,
}

/// As they are written, so one may be there twice.
#[derive(Deserialize)]
struct Fields(#[serde(with = "As::<serde_with::Map<Same, Same>>")] Vec<(String, Value)>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, Value>,
    headers_helper: Option<String>,
    #[serde(deserialize_with = "some_switch")]
    disabled: Option<bool>,
    #[serde(deserialize_with = "some_switch")]
    enabled: Option<bool>,
    #[serde(deserialize_with = "some_switch")]
    direct: Option<bool>,
    #[serde(rename = "builtIn", deserialize_with = "some_switch")]
    built_in: Option<bool>,
    /// Other programs have keys of their own in these files, so only one that is nearly ours is refused.
    #[serde(skip)]
    slip: Option<String>,
}

/// In the order of their names. Of two with one name, the later file's wins.
pub fn read(
    paths: &[PathBuf],
    environment: &Environment,
    mut text_of: impl FnMut(&Path) -> Result<String>,
) -> Result<Vec<ServerConfig>> {
    let mut all: BTreeMap<String, (&Path, Written)> = BTreeMap::new();
    for path in paths {
        let file: File = document::parse_json(&text_of(path)?, path)?;
        for (name, fields) in file.mcp_servers {
            let written =
                Written::read(fields).with_context(|| format!("{}: {name}", path.display()))?;
            all.insert(name, (path, written));
        }
    }
    all.retain(|_, (_, written)| written.disabled != Some(true) && written.enabled != Some(false));
    let config = |(name, (path, written)): (String, (&Path, Written))| {
        let is_built_in = written.built_in == Some(true);
        let is_direct = is_built_in || written.direct == Some(true);
        let transport = written
            .transport(environment)
            .with_context(|| format!("{}: {name}", path.display()))?;
        Ok(ServerConfig {
            name,
            transport,
            is_direct,
            is_built_in,
        })
    };
    all.into_iter().map(config).collect()
}

/// Those of [`Written`].
static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let blank = json!(Written::default());
    let fields = blank.as_object().expect("a struct is an object");
    fields.keys().cloned().collect()
});

/// Our key that this one is so many letters from. One such as `_command` has been commented out.
fn key_at_distance(key: &str, distance: usize) -> Option<&'static String> {
    if !key.starts_with(char::is_alphabetic) {
        return None;
    }
    let letters = |key: &str| document::plain_key(key).replace('_', "");
    let written = letters(key);
    KEYS.iter()
        .find(|known| strsim::damerau_levenshtein(&written, &letters(known)) == distance)
}

impl Written {
    fn read(Fields(fields): Fields) -> Result<Self> {
        let mut own = Map::new();
        let mut slip = None;
        for (key, value) in fields {
            if let Some(known) = key_at_distance(&key, 0) {
                ensure!(!own.contains_key(known), "{known:?} is given twice");
                own.insert(known.clone(), value);
            } else if let Some(known) = key_at_distance(&key, 1) {
                slip = Some(format!(
                    "{key:?} is not a key of a server; the nearest is {known:?}"
                ));
            }
        }
        let written = serde_path_to_error::deserialize(own)
            .map_err(|error| anyhow!(without_likely_keys(error)))?;
        Ok(Self { slip, ..written })
    }

    fn transport(self, environment: &Environment) -> Result<Transport> {
        let expand = |text: &str| expand(text, environment);
        let expand_value = |value: &Value| expand(&as_typed(value).context("expected text")?);
        let expand_values = |map: BTreeMap<String, Value>| -> Result<BTreeMap<String, String>> {
            map.into_iter()
                .map(|(name, value)| {
                    let value = expand_value(&value).with_context(|| up_to_a_value(&name))?;
                    Ok((name, value))
                })
                .collect()
        };
        if self
            .kind
            .is_some_and(|kind| kind.eq_ignore_ascii_case("sse"))
        {
            bail!(
                "the old HTTP+SSE transport is not spoken; most such servers also serve /mcp, as the type http"
            );
        }
        match self.slip {
            Some(slip) if self.command.is_some() || self.url.is_some() => bail!(slip),
            // It may be in another program's form altogether.
            Some(slip) => bail!("{NEEDS_PLACE}, and {slip}"),
            None => {}
        }
        match (self.command, self.url) {
            (Some(command), None) => Ok(Transport::Stdio {
                command: expand(&command)?,
                args: self.args.iter().map(expand_value).collect::<Result<_>>()?,
                env: expand_values(self.env)?,
                cwd: self
                    .cwd
                    .map(|cwd| expand(&cwd).map(|cwd| files::expand_home(&cwd)))
                    .transpose()?,
            }),
            (None, Some(url)) => Ok(Transport::Http {
                url: expand(&url)?,
                headers: expand_values(self.headers)?,
                headers_command: self.headers_helper,
            }),
            _ => bail!(NEEDS_PLACE),
        }
    }
}

/// Only `${NAME}` and `${NAME:-default}` count. A bare `$NAME` is left for a shell in the arguments.
fn expand(text: &str, environment: &Environment) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inside, after)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unzip();
        let name = name.unwrap_or(inside);
        let value = environment.get(name).or(default);
        expanded.extend([
            before,
            value.ok_or_else(|| anyhow!("${{{name}}} is not set"))?,
        ]);
        rest = after;
    }
    Ok(expanded + rest)
}

impl ServerConfig {
    pub fn ensure_program_exists(&self, agents_cwd: &Path) -> Result<()> {
        let Transport::Stdio {
            command, env, cwd, ..
        } = &self.transport
        else {
            return Ok(());
        };
        let cwd = agents_cwd.join(cwd.as_deref().unwrap_or(agents_cwd));
        let search_path = env.get("PATH").map(String::as_str);
        ensure!(
            files::finds_program(Path::new(command), &cwd, search_path),
            "the MCP server {}: {}: there is no such program, or it is not executable",
            self.name,
            cannot_run(command)
        );
        Ok(())
    }

    /// The values that are, by their names, keys.
    pub fn credentials(&self) -> Vec<String> {
        match &self.transport {
            Transport::Stdio { env: values, .. }
            | Transport::Http {
                headers: values, ..
            } => credentials_in(values),
        }
    }
}

/// A command that has arguments in it by mistake may have a key among them.
pub fn cannot_run(command: &str) -> String {
    let hint = if command.contains(' ') {
        " (all of command is taken for one path; arguments go in args)"
    } else {
        ""
    };
    format!("cannot run {}{hint}", up_to_a_value(command))
}

pub fn credentials_in(values: &BTreeMap<String, String>) -> Vec<String> {
    let named = values
        .iter()
        .filter(|(name, _)| crate::common::secrets::names_a_credential(name));
    // The first of two words is a scheme, such as `Bearer`.
    named
        .filter_map(|(_, value)| value.split(' ').next_back())
        .map(String::from)
        .collect()
}
