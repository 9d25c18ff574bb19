//! What a client gives us, in our terms.

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource, McpServer};
use anyhow::{Result, bail};
use serde_json::{Value, json};

pub fn prompt(blocks: Vec<ContentBlock>) -> Result<String> {
    let image = |kind: &str, data: &str| format!("\n![](data:{kind};base64,{data})\n");
    let mut prompt = String::new();
    for block in blocks {
        prompt += &match block {
            ContentBlock::Text(content) => content.text,
            ContentBlock::Image(content) => image(&content.mime_type, &content.data),
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(file) => {
                    format!("\n<file uri=\"{}\">\n{}\n</file>\n", file.uri, file.text)
                }
                EmbeddedResourceResource::BlobResourceContents(file) => match file.mime_type {
                    Some(kind) if kind.starts_with("image/") => image(&kind, &file.blob),
                    _ => bail!("{} is neither text nor an image", file.uri),
                },
                _ => bail!("the prompt holds a resource of an unknown kind"),
            },
            _ => bail!("a prompt may hold only text, images and files"),
        };
    }
    Ok(prompt)
}

/// The `mcpServers` of a file, if there are any.
pub fn servers(given: Vec<McpServer>) -> Result<Option<Value>> {
    let mut servers = serde_json::Map::new();
    for server in given {
        let (name, config) = match server {
            McpServer::Stdio(server) => {
                let env: Value = server
                    .env
                    .into_iter()
                    .map(|one| (one.name, one.value))
                    .collect();
                (
                    server.name,
                    json!({"command": server.command, "args": server.args, "env": env}),
                )
            }
            McpServer::Http(server) => {
                let headers: Value = server
                    .headers
                    .into_iter()
                    .map(|one| (one.name, one.value))
                    .collect();
                (server.name, json!({"url": server.url, "headers": headers}))
            }
            _ => bail!("only MCP servers on stdio and on streamable HTTP can be used"),
        };
        servers.insert(name, config);
    }
    Ok((!servers.is_empty()).then(|| servers.into()))
}
