//! Which session is open: the flags at start-up, and the commands that change it.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::Shim;
use super::output::{Data, data};
use super::queues::Queues;
use crate::agentd::front::views::html;
use crate::agentd::store::folder::names_in;
use crate::common::files;
use crate::common::json::string;
use crate::compat::pi::session::Session;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{message, needs};
use crate::trace::content::text_of;

fn folder(setup: &Setup) -> Option<PathBuf> {
    (!setup.flags.no_session).then(|| setup.session_dir())
}

fn sessions_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    names_in(folder)
        .into_iter()
        .filter(|name| name.ends_with(".jsonl"))
        .map(|name| folder.join(name))
}

/// A path, or the start of a session's id.
fn locate(setup: &Setup, given: &str) -> Result<PathBuf> {
    if given.contains('/') || given.ends_with(".jsonl") {
        return Ok(setup.cwd.join(files::expand_home(given)));
    }
    let own = setup.session_dir();
    let all = setup.agent_dir.join("sessions");
    let folders: Vec<_> = [own]
        .into_iter()
        .chain(names_in(&all).into_iter().map(|name| all.join(name)))
        .collect();
    let has_id = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str()?.split_once('_'))
            .is_some_and(|(_, id)| id.starts_with(given))
    };
    folders
        .iter()
        .flat_map(|folder| sessions_in(folder))
        .find(has_id)
        .with_context(|| format!("No session found matching '{given}'"))
}

/// With `--fork`, this is the one to fork.
pub fn named_by_flags(setup: &Setup) -> Result<Session> {
    let flags = &setup.flags;
    let cwd = &setup.cwd;
    let Some(folder) = folder(setup) else {
        return Ok(Session::new(cwd, None, flags.session_id.clone()));
    };
    if let Some(given) = &flags.fork {
        let path = locate(setup, given)?;
        ensure!(
            path.exists(),
            "there is no session to fork at {}",
            path.display()
        );
        return Session::open(&path, cwd);
    }
    let existing = match (&flags.session, &flags.session_id) {
        (Some(given), _) => Some(locate(setup, given)?),
        (None, Some(id)) => {
            let ending = format!("_{}.jsonl", files::check_name(id)?);
            sessions_in(&folder).find(|path| path.to_string_lossy().ends_with(&ending))
        }
        (None, None) if flags.continue_last => sessions_in(&folder)
            .max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok()),
        (None, None) => None,
    };
    existing.map_or_else(
        || Ok(Session::new(cwd, Some(&folder), flags.session_id.clone())),
        |path| Session::open(&path, cwd),
    )
}

pub fn forked_if_asked(setup: &Setup, session: Session) -> Result<Session> {
    match folder(setup).filter(|_| setup.flags.fork.is_some()) {
        Some(folder) => session.fork(session.leaf, &setup.cwd, Some(&folder)),
        None => Ok(session),
    }
}

/// As in pi, a session goes on in the folder where it began, with that project's settings.
pub fn move_to(setup: &mut Setup, session: &Session) -> Result<()> {
    let cwd = PathBuf::from(session.header["cwd"].as_str().unwrap_or_default());
    if cwd.as_os_str().is_empty() || cwd == setup.cwd {
        return Ok(());
    }
    ensure!(
        cwd.is_dir(),
        "the session's working folder does not exist: {}",
        cwd.display()
    );
    let moved = Setup::load(setup.flags.clone(), setup.environment.clone(), cwd)?;
    needs::ensure_none(&moved)?;
    *setup = moved;
    Ok(())
}

impl Shim {
    pub(super) async fn change_session(&mut self, name: &str, command: &Value) -> Result<Data> {
        let cwd = &self.setup.cwd;
        let folder = folder(&self.setup);
        let mut answer = json!({"cancelled": false});
        let session = match name {
            "new_session" => {
                let mut session = Session::new(cwd, folder.as_deref(), None);
                if let Some(parent) = command.get("parentSession") {
                    session.header["parentSession"] = parent.clone();
                }
                session
            }
            "switch_session" => Session::open(
                &cwd.join(
                    command["sessionPath"]
                        .as_str()
                        .context("sessionPath must be a string")?,
                ),
                cwd,
            )?,
            "clone" => self
                .session
                .fork(self.session.leaf, cwd, folder.as_deref())?,
            _ => {
                let entry = self
                    .session
                    .find(string(&command["entryId"]))
                    .map(|at| &self.session.entries[at]);
                let entry = entry
                    .filter(|entry| entry.role == "user")
                    .context("Invalid entry ID for forking")?;
                answer = json!({"text": text_of(&message::blocks(&entry.value()["message"]["content"])), "cancelled": false});
                self.session.fork(entry.parent, cwd, folder.as_deref())?
            }
        };
        move_to(&mut self.setup, &session)?;
        let model = self.registry.choose(&self.setup, session.model())?;
        self.engine.use_model(&self.setup, &self.registry, &model)?;
        self.engine.forget_trace().await?;
        self.model = model;
        self.session = session;
        self.queues = Queues::default();
        self.commands = None;
        self.bash.shell = Default::default();
        self.take_up_session()?;
        data(answer)
    }

    pub(super) fn set_name(&mut self, name: &str) -> Result<()> {
        let name = name.trim();
        ensure!(!name.is_empty(), "Session name cannot be empty");
        self.session.append("session_info", json!({"name": name}))?;
        self.out
            .event(json!({"type": "session_info_changed", "name": name}));
        Ok(())
    }

    pub(super) async fn export_html(&mut self, path: Option<&str>) -> Result<Data> {
        if self.is_idle() {
            self.ready_engine(None).await?;
        }
        let stem = self
            .session
            .path
            .as_ref()
            .and_then(|path| path.file_stem()?.to_str())
            .unwrap_or(self.session.id());
        let path = path.map_or_else(|| format!("pi-session-{stem}.html"), String::from);
        html::save(
            &self.engine.trace(&self.session)?,
            self.session.id(),
            None,
            &self.setup.cwd.join(&path),
        )?;
        data(json!({"path": path}))
    }
}
