//! The connection to one server. One that is lost is made again for the next call.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, ClientRequest, ListToolsRequest, PaginatedRequestParams, ProtocolVersion,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::client::Client;
use super::config::{self, ServerConfig, Transport};
use crate::common::json::items;
use crate::common::secrets::Secrets;
use crate::common::{json, text};
use crate::sys::http;
use crate::tools::shell::Shell;
use crate::tools::shell::helper::{self, Helper};

/// A first `npx` may have a package to download.
const START_PATIENCE: Duration = Duration::from_secs(50);
const MOST_MESSAGE_BYTES: usize = 64 << 20;
const MOST_PAGES: usize = 1000;
const KEPT_STDERR_BYTES: usize = 2000;

pub struct Server {
    pub config: ServerConfig,
    shell: Shell,
    cwd: PathBuf,
    /// It gains the tokens that a command gives.
    pub secrets: RefCell<Secrets>,
    connection: RefCell<Option<Rc<Connection>>>,
    last_words: Rc<RefCell<String>>,
}

struct Connection {
    service: RunningService<RoleClient, Client>,
    _process: Option<Helper>,
}

impl Server {
    pub fn new(config: ServerConfig, shell: Shell, cwd: PathBuf, secrets: Secrets) -> Self {
        let secrets = RefCell::new(secrets);
        Self {
            config,
            shell,
            cwd,
            secrets,
            connection: RefCell::default(),
            last_words: Rc::default(),
        }
    }

    /// Each tool as the server describes it. One that is odd must not cost the others, so they stay JSON.
    pub async fn list_tools(&self) -> Result<Vec<Value>> {
        let listing = async {
            let connection = self.connection().await?;
            let mut tools = Vec::new();
            let mut cursor = None;
            let mut seen_cursors = HashSet::new();
            while seen_cursors.insert(cursor.clone()) && seen_cursors.len() <= MOST_PAGES {
                let params = PaginatedRequestParams::default().with_cursor(cursor);
                let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
                let page = match connection.service.send_request(request).await {
                    // It serves only prompts or resources.
                    Err(ServiceError::McpError(error))
                        if error.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND =>
                    {
                        break;
                    }
                    answer => json!(answer?),
                };
                tools.extend(items(&page["tools"]).cloned());
                cursor = page["nextCursor"]
                    .as_str()
                    .filter(|next| !next.is_empty())
                    .map(String::from);
            }
            Ok(tools)
        };
        let listed = tokio::time::timeout(START_PATIENCE, listing).await;
        self.explained(
            listed.unwrap_or_else(|_| Err(anyhow!("it did not start within {START_PATIENCE:?}"))),
        )
    }

    /// Dropping this future tells the server to cancel.
    pub async fn call(&self, tool: &str, arguments: Value, call_id: &str) -> Result<Value> {
        let calling = async {
            let connection = self.connection().await?;
            let mut params = CallToolRequestParams::new(tool.to_owned());
            params.arguments = serde_json::from_value(arguments)?;
            params.meta = serde_json::from_value(json!({"omni-agent/call_id": call_id}))?;
            let called = connection.service.call_tool(params).await;
            // The call may have had its effect, so it is not made again. The next starts afresh.
            if called
                .as_ref()
                .is_err_and(|error| !matches!(error, ServiceError::McpError(_)))
            {
                self.connection.take();
            }
            Ok(json!(called?))
        };
        self.explained(calling.await)
    }

    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let said = self.last_words.take();
            let error = in_plain_words(&error);
            let words = format!(
                "the MCP server {}: {error}. {}",
                self.config.name,
                said.trim()
            );
            // A URL may hold a key, under any name.
            let words = match &self.config.transport {
                Transport::Http { url, .. } => words.replace(url, "its URL"),
                Transport::Stdio { .. } => words,
            };
            anyhow!("{}", self.secrets.borrow().mask(words.trim_end()))
        })
    }

    async fn connection(&self) -> Result<Rc<Connection>> {
        let open = self.connection.borrow().clone();
        if let Some(open) = open.filter(|open| !open.service.is_transport_closed()) {
            return Ok(open);
        }
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let newer = ClientLifecycleMode::Discover { preferred_versions };
        let older = ClientLifecycleMode::Initialize;
        let (first, second) = match self.config.transport {
            // A program of the older era may hang or die on a request of the newer.
            Transport::Stdio { .. } => (older, newer),
            Transport::Http { .. } => (newer, older),
        };
        let connected = match self.connect(first).await? {
            Err(refusal) if !refusal.is_authorization_required() => self.connect(second).await?,
            connected => connected,
        };
        if connected
            .as_ref()
            .is_err_and(ClientInitializeError::is_authorization_required)
        {
            bail!(
                "it demands a login, which cannot be done here; give it a token in headers or headersHelper"
            );
        }
        let connection = connected?;
        let connection = Rc::new(connection);
        self.connection.replace(Some(connection.clone()));
        Ok(connection)
    }

    async fn connect(
        &self,
        era: ClientLifecycleMode,
    ) -> Result<Result<Connection, ClientInitializeError>> {
        let (service, process) = match &self.config.transport {
            Transport::Stdio {
                command,
                args,
                env,
                cwd,
            } => {
                let mut program = Command::new(command);
                program
                    .args(args)
                    .current_dir(self.cwd.join(cwd.clone().unwrap_or_default()));
                self.secrets.borrow().hide_from(&mut program);
                program.envs(env);
                let (process, transport) = self
                    .spawn(program)
                    .with_context(|| config::cannot_run(command))?;
                (
                    Client.serve_with_lifecycle(transport, era).await,
                    Some(process),
                )
            }
            Transport::Http {
                url,
                headers,
                headers_command,
            } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.custom_headers = self.headers(headers, headers_command.as_deref()).await?;
                config.reinit_on_expired_session = true;
                let transport = StreamableHttpClientTransport::with_client(
                    http::client(url, START_PATIENCE)?,
                    config,
                );
                (Client.serve_with_lifecycle(transport, era).await, None)
            }
        };
        Ok(service.map(|service| Connection {
            service,
            _process: process,
        }))
    }

    fn spawn(
        &self,
        mut command: Command,
    ) -> io::Result<(
        Helper,
        AsyncRwTransport<RoleClient, pipe::Receiver, pipe::Sender>,
    )> {
        let (stdin_end, stdin) = io::pipe()?;
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        command
            .stdin(stdin_end)
            .stdout(stdout_end)
            .stderr(stderr_end);
        let process = self.shell.start_helper(command)?;
        self.last_words.take();
        tokio::task::spawn_local(keep_last_words(
            helper::receiver(stderr)?,
            self.last_words.clone(),
        ));
        let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
        let transport = AsyncRwTransport::new(helper::receiver(stdout)?, stdin);
        Ok((process, transport.with_max_line_length(MOST_MESSAGE_BYTES)))
    }

    async fn headers(
        &self,
        fixed: &BTreeMap<String, String>,
        script: Option<&str>,
    ) -> Result<HashMap<reqwest::header::HeaderName, reqwest::header::HeaderValue>> {
        let mut headers = fixed.clone();
        if let Some(script) = script {
            let mut command = Command::new("sh");
            command.args(["-c", script]).current_dir(&self.cwd);
            let finished = self.shell.run_helper(command, b"", START_PATIENCE).await?;
            let printed = json::parse_str(&finished.stdout)
                .ok()
                .filter(|_| finished.code == 0);
            let printed = printed.with_context(|| {
                format!(
                    "headersHelper printed no JSON object of headers. {}",
                    finished.stderr.trim()
                )
            })?;
            self.secrets
                .borrow_mut()
                .add_keys_of(&Secrets::new(config::credentials_in(&printed)));
            headers.extend(printed);
        }
        let parse = |(name, value): (String, String)| {
            let value = value
                .parse()
                .ok()
                .with_context(|| format!("the header {name} has a bad value"))?;
            Ok((name.parse()?, value))
        };
        headers.into_iter().map(parse).collect()
    }
}

/// The library names its own types in an error of the transport.
fn in_plain_words(error: &anyhow::Error) -> String {
    let ended = "it ended before it had answered";
    let cause = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _)
        | (_, Some(ServiceError::TransportSend(error))) => &error.error,
        (Some(ClientInitializeError::ConnectionClosed(_)), _)
        | (_, Some(ServiceError::TransportClosed)) => return ended.into(),
        _ => return format!("{error:#}"),
    };
    match cause.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            let causes = anyhow::Chain::new(error).map(ToString::to_string);
            causes.collect::<Vec<_>>().join(": ")
        }
        Some(error) => error.to_string(),
        None => ended.into(),
    }
}

async fn keep_last_words(mut stderr: pipe::Receiver, kept: Rc<RefCell<String>>) {
    let mut piece = Vec::with_capacity(KEPT_STDERR_BYTES);
    while stderr
        .read_buf(&mut piece)
        .await
        .is_ok_and(|count| count > 0)
    {
        let joined = kept.take() + &String::from_utf8_lossy(&piece);
        // A cut inside a line might leave half a key.
        let tail = text::tail(&joined, KEPT_STDERR_BYTES);
        let whole_lines = if tail.len() < joined.len() {
            tail.split_once('\n').map_or("", |(_, rest)| rest)
        } else {
            tail
        };
        kept.replace(whole_lines.into());
        piece.clear();
    }
}
