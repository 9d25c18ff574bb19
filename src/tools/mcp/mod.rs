//! Tools of MCP servers. They are listed only as the servers start, so that no change of theirs voids a provider's cache.

mod client;
pub mod config;
pub mod results;
mod server;
pub mod specs;

pub use specs::without_hash;

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{ABORTED, ToolOutcome};
use super::shell::Shell;
use super::{Effect, OfferedTool, arguments};
use crate::common::json::string;
use crate::common::secrets::Secrets;
use crate::trace::ToolSpec;
use config::ServerConfig;
use server::Server;

pub const PREFIX: &str = "mcp__";
/// In a list of tools, this stands for all of them.
pub const ALL: &str = "mcp";
pub const SEARCH: &str = "mcp_search";
pub const CALL: &str = "mcp_call";
/// Past either of these, the model is given a search in place of the tools.
const MOST_OFFERED_TOOLS: usize = 64;
const MOST_OFFERED_BYTES: usize = 40_000;
const MOST_FOUND: usize = 8;
const MOST_NAMED: usize = 200;
/// For the notice of a cancel to go out, in case this process is about to end.
const CANCEL_NOTICE_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Servers {
    servers: Vec<Rc<Server>>,
    pub tools: Vec<OfferedTool>,
    /// These have their own names and order, and never give way to the search.
    pub direct_tools: Vec<OfferedTool>,
    /// Set if there are too many tools to offer each by itself.
    pub search: Option<OfferedTool>,
}

impl Servers {
    /// Returns once every server has listed its tools, so none is ever missing in silence.
    pub async fn start(
        configs: &[ServerConfig],
        shell: &Shell,
        cwd: &Path,
        secrets: &Secrets,
    ) -> Result<Self> {
        let server = |config: &ServerConfig| {
            Rc::new(Server::new(
                config.clone(),
                shell.clone(),
                cwd.into(),
                secrets.clone(),
            ))
        };
        let servers: Vec<Rc<Server>> = configs.iter().map(server).collect();
        let lists =
            futures_util::future::try_join_all(servers.iter().map(|one| one.list_tools())).await?;
        let mut tools = Vec::new();
        let mut direct_tools = Vec::new();
        for (server, list) in servers.iter().zip(lists) {
            let described = list.iter().filter(|tool| tool["name"].is_string());
            let offered = described.map(|tool| offer(server.clone(), tool));
            if server.config.is_direct {
                direct_tools.extend(offered);
            } else {
                tools.extend(offered);
            }
        }
        tools.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        tools.dedup_by(|a, b| a.spec.name == b.spec.name);

        let specs: Vec<ToolSpec> = tools.iter().map(|tool| tool.spec.clone()).collect();
        let are_many =
            specs.len() > MOST_OFFERED_TOOLS || json!(specs).to_string().len() > MOST_OFFERED_BYTES;
        let search = are_many.then(|| offer_search(configs, specs));
        Ok(Self {
            servers,
            tools,
            direct_tools,
            search,
        })
    }

    pub fn are_for(&self, configs: &[ServerConfig]) -> bool {
        self.servers.iter().map(|server| &server.config).eq(configs)
    }

    pub fn add_keys_to(&self, secrets: &mut Secrets) {
        for server in &self.servers {
            secrets.add_keys_of(&server.secrets.borrow());
        }
    }

    /// What the model is shown for `tools`.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let Some(search) = &self.search else {
            return self.tools.iter().map(|tool| tool.spec.clone()).collect();
        };
        let arguments = json!({"type": "object", "additionalProperties": true, "description": "As its schema says"});
        let properties = json!({"name": {"type": "string"}, "arguments": arguments});
        let call = ToolSpec {
            name: CALL.into(),
            description: format!("Call a tool that {SEARCH} has shown."),
            parameters: json!({"type": "object", "properties": properties, "required": ["name"]})
                .into(),
        };
        vec![search.spec.clone(), call]
    }
}

fn offer(server: Rc<Server>, described: &Value) -> OfferedTool {
    let own_name: Rc<str> = string(&described["name"]).into();
    OfferedTool {
        spec: if server.config.is_direct {
            specs::as_listed(described)
        } else {
            specs::spec_of(&server.config.name, described)
        },
        full_name: (!server.config.is_built_in)
            .then(|| specs::full_name(&server.config.name, &own_name)),
        // What a server says of its own effects is only a hint.
        effect: Effect::MayChange,
        // The server is the judge of its arguments.
        check: arguments::any_object,
        run: Box::new(move |arguments, context| {
            call(server.clone(), own_name.clone(), arguments, context).boxed_local()
        }),
    }
}

async fn call(
    server: Rc<Server>,
    tool: Rc<str>,
    arguments: Value,
    context: Context,
) -> ToolOutcome {
    let limit = context.bash_timeout.unwrap_or(Duration::MAX);
    let calling = tokio::time::timeout(limit, server.call(&tool, arguments, &context.call_id));
    let problem = match context.workspace.cancel.run_until_cancelled(calling).await {
        Some(Ok(Ok(result))) => {
            let masked = server
                .secrets
                .borrow()
                .mask(result.to_string())
                .parse()
                .unwrap_or(result);
            return results::outcome_of(&masked);
        }
        Some(Ok(Err(error))) => return Err(format!("The call failed: {error:#}")),
        Some(Err(_)) => format!("The call timed out after {} seconds", limit.as_secs_f64()),
        None => ABORTED.into(),
    };
    tokio::time::sleep(CANCEL_NOTICE_TIME).await;
    Err(problem)
}

fn offer_search(configs: &[ServerConfig], specs: Vec<ToolSpec>) -> OfferedTool {
    let names: Vec<&str> = configs.iter().map(|config| config.name.as_str()).collect();
    let query = json!({"type": "string", "description": "A few words, or a tool's name"});
    OfferedTool {
        spec: ToolSpec {
            name: SEARCH.into(),
            description: format!(
                "Find tools, with their schemas, among the {} of these servers: {}. Use them through {CALL}.",
                specs.len(),
                names.join(", ")
            ),
            parameters:
                json!({"type": "object", "properties": {"query": query}, "required": ["query"]})
                    .into(),
        },
        full_name: None,
        effect: Effect::ReadsOnly,
        check: arguments::any_object,
        run: Box::new(move |arguments, _| {
            let found = search(&specs, string(&arguments["query"]));
            async { Ok(found.into()) }.boxed_local()
        }),
    }
}

/// The best matches in full, and the names of the next.
fn search(specs: &[ToolSpec], query: &str) -> String {
    let query = query.to_lowercase();
    let score = |spec: &ToolSpec| -> usize {
        let name = spec.name.to_lowercase();
        let description = spec.description.to_lowercase();
        let of_word =
            |word| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word));
        query.split_whitespace().map(of_word).sum::<usize>() + 100 * usize::from(name == query)
    };
    let mut ranked: Vec<(usize, &ToolSpec)> =
        specs.iter().map(|spec| (score(spec), spec)).collect();
    ranked.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let matches = ranked
        .iter()
        .take(MOST_FOUND)
        .take_while(|(score, _)| *score > 0);
    let mut lines: Vec<String> = matches.map(|(_, spec)| json!(spec).to_string()).collect();
    let others: Vec<&str> = ranked[lines.len()..]
        .iter()
        .take(MOST_NAMED)
        .map(|(_, spec)| &*spec.name)
        .collect();
    lines.push(format!("Others include: {}", others.join(", ")));
    lines.join("\n")
}
