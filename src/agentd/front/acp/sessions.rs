//! The agents behind one client's sessions. What this process has started or changed, it puts back when the client leaves.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agent_client_protocol::v1::schema::McpServer;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::content;
use crate::agentd::client::{change, start, stop};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox;
use crate::agentd::store::spec::{Edit, Spec};
use crate::common::files;
use crate::common::json::{self, string};
use crate::settings::Settings;
use crate::sys::stdio::note;

const NAME_PREFIX: &str = "acp-";
/// Begins the name of a file, in the agent's folder, that holds a client's MCP servers.
const SERVERS_PREFIX: &str = "acp-servers-";

pub struct Sessions {
    only_agent: Option<String>,
    settings: Vec<Edit>,
    open: Mutex<HashMap<String, Session>>,
    /// Shared by the sessions that are being opened, so that `close` can wait for them.
    opening: Arc<RwLock<()>>,
}

#[derive(Clone)]
pub struct Session {
    pub folder: Folder,
    pub cancel: CancellationToken,
    was_running: bool,
}

impl Sessions {
    pub fn new(only_agent: Option<String>, settings: Vec<Edit>) -> Self {
        Self {
            only_agent,
            settings,
            open: Mutex::default(),
            opening: Arc::default(),
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Session>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With no id, a new one. It runs to its end even if the client leaves, or its agent would be forgotten.
    pub async fn open(
        self: &Arc<Self>,
        id: Option<&str>,
        cwd: &Path,
        servers: Vec<McpServer>,
    ) -> Result<Folder> {
        let opening = self.opening.clone().read_owned().await;
        let (sessions, id, cwd) = (self.clone(), id.map(String::from), cwd.to_owned());
        let task = tokio::spawn(async move {
            let _opening = opening;
            sessions.start(id.as_deref(), &cwd, servers).await
        });
        task.await?
    }

    async fn start(&self, id: Option<&str>, cwd: &Path, servers: Vec<McpServer>) -> Result<Folder> {
        let folder = match (self.only_agent.as_deref(), id) {
            (Some(name), id) => {
                ensure!(
                    id.is_none_or(|id| id == name),
                    "the only session here is {name}"
                );
                Folder::named(name)?
            }
            (None, Some(id)) => Folder::existing(id)?,
            (None, None) => Folder::named(&format!("{NAME_PREFIX}{}", files::random_hex(8)))?,
        };
        let is_new = !folder.exists();
        let was_running = folder.is_alive();
        let mut edits = self.settings.clone();
        if is_new {
            edits.push(("cwd".into(), Some(json!(cwd))));
        }
        edits.push(with_servers(
            &folder,
            &self.settings,
            content::servers(servers)?,
        )?);
        if let Err(error) = start::start(&folder, &edits).await {
            if is_new && !folder.exists() {
                let _ = std::fs::remove_dir_all(&folder.path);
            }
            return Err(error);
        }
        let session = Session {
            folder: folder.clone(),
            cancel: CancellationToken::new(),
            was_running,
        };
        self.all().entry(folder.name.clone()).or_insert(session);
        Ok(folder)
    }

    pub fn begin_prompt(&self, id: &str) -> Result<Session> {
        let mut all = self.all();
        let session = all
            .get_mut(id)
            .with_context(|| format!("the session {id} is not open"))?;
        if session.cancel.is_cancelled() {
            session.cancel = CancellationToken::new();
        }
        Ok(session.clone())
    }

    pub fn cancel(&self, id: &str) {
        if let Some(session) = self.all().get(id) {
            session.cancel.cancel();
        }
    }

    pub async fn close(&self) {
        let _none_opening = self.opening.write().await;
        let open = std::mem::take(&mut *self.all());
        for (name, session) in open {
            if let Err(error) = self.leave(session).await {
                note(format_args!("agentd: {name}: {error:#}"));
            }
        }
    }

    async fn leave(
        &self,
        Session {
            folder,
            was_running,
            ..
        }: Session,
    ) -> Result<()> {
        // An agent that the user has named is meant to stay up.
        if self.only_agent.is_none() && !was_running {
            stop::stop(&folder, true).await?;
            // Editors open sessions that nobody ever uses.
            if folder.name.starts_with(NAME_PREFIX) && inbox::latest(&folder.inbox())? == 0 {
                return stop::remove(&folder, true, true).await.map(drop);
            }
        }
        change::set(&folder, &[with_servers(&folder, &[], None)?]).await?;
        let names = crate::agentd::store::folder::names_in(&folder.path);
        for name in names.iter().filter(|name| name.starts_with(SERVERS_PREFIX)) {
            std::fs::remove_file(folder.path.join(name))?;
        }
        Ok(())
    }
}

/// The setting `mcp` with the user's own files, and then one for these servers.
fn with_servers(folder: &Folder, settings: &[Edit], servers: Option<Value>) -> Result<Edit> {
    let given = settings.iter().find(|(key, _)| key == "mcp");
    let mut paths: Vec<String> = match given.and_then(|(_, value)| value.as_ref()) {
        Some(value) => json::items(value).map(|path| string(path).into()).collect(),
        None if folder.exists() => Spec::read(folder)?.settings.to_group::<Settings>()?.mcp,
        None => Vec::new(),
    };
    paths.retain(|path| !path.contains(SERVERS_PREFIX));
    if let Some(servers) = servers {
        let content = json::line(&json!({"mcpServers": servers}));
        // Under another name, the runner takes it for a change.
        let path = folder
            .path
            .join(format!("{SERVERS_PREFIX}{:x}.json", xxh3_64(&content)));
        files::create_private_dir(&folder.path)?;
        files::save(&path, &content)?;
        paths.push(path.display().to_string());
    }
    Ok(("mcp".into(), (!paths.is_empty()).then(|| json!(paths))))
}
