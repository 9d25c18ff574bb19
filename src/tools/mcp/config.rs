//! Files of servers, in the usual `mcpServers` shape.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use crate::common::scalar::some_switch;
use crate::common::{files, json};

#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    pub transport: Transport,
    /// Its tools are offered just as it lists them.
    pub is_direct: bool,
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
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(alias = "servers", alias = "mcp_servers")]
    mcp_servers: BTreeMap<String, Written>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Vec<serde_json::Value>,
    env: BTreeMap<String, serde_json::Value>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, serde_json::Value>,
    headers_helper: Option<String>,
    #[serde(deserialize_with = "some_switch")]
    disabled: Option<bool>,
    #[serde(deserialize_with = "some_switch")]
    enabled: Option<bool>,
    #[serde(deserialize_with = "some_switch")]
    direct: Option<bool>,
}

/// In the order of their names. Of two with one name, the later file's wins.
pub fn read(
    paths: &[PathBuf],
    mut text_of: impl FnMut(&Path) -> Result<String>,
) -> Result<Vec<ServerConfig>> {
    let mut all: BTreeMap<String, (&Path, Written)> = BTreeMap::new();
    for path in paths {
        let file: File =
            json::parse_str(&text_of(path)?).with_context(|| path.display().to_string())?;
        all.extend(
            file.mcp_servers
                .into_iter()
                .map(|(name, written)| (name, (&**path, written))),
        );
    }
    all.retain(|_, (_, written)| written.disabled != Some(true) && written.enabled != Some(false));
    let config = |(name, (path, written)): (String, (&Path, Written))| {
        let is_direct = written.direct == Some(true);
        let transport = written
            .transport()
            .with_context(|| format!("{}: {name}", path.display()))?;
        Ok(ServerConfig {
            name,
            transport,
            is_direct,
        })
    };
    all.into_iter().map(config).collect()
}

impl Written {
    fn transport(self) -> Result<Transport> {
        if self
            .kind
            .is_some_and(|kind| kind.eq_ignore_ascii_case("sse"))
        {
            bail!(
                "the old HTTP+SSE transport is not spoken; most such servers also serve /mcp, as the type http"
            );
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
            _ => bail!("a server needs either a command or a url"),
        }
    }
}

fn expand_value(value: &serde_json::Value) -> Result<String> {
    expand(&crate::common::scalar::as_typed(value).context("expected text")?)
}

fn expand_values(map: BTreeMap<String, serde_json::Value>) -> Result<BTreeMap<String, String>> {
    map.into_iter()
        .map(|(name, value)| Ok((name, expand_value(&value)?)))
        .collect()
}

/// Only `${NAME}` and `${NAME:-default}` count. A bare `$NAME` is left for a shell in the arguments.
fn expand(text: &str) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inside, after)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unzip();
        let name = name.unwrap_or(inside);
        let value = files::env(name).or(default.map(String::from));
        expanded.extend([
            before,
            &value.ok_or_else(|| anyhow!("${{{name}}} is not set"))?,
        ]);
        rest = after;
    }
    Ok(expanded + rest)
}

impl ServerConfig {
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
