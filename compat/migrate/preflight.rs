//! Resumes the old runner and the new one on a copy of an agent's history, and compares the whole
//! request that each would send next.
//!
//! Both run in the agent's own folder and environment. pi's request is caught before it leaves, and
//! that of `agent` goes to the scripted model, so no provider is reached and no tool runs.

use std::io::{Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Url;
use serde_json::{Value, json};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use super::current;
use super::plan::Alone;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::Launch;
use crate::agentd::store::spec::Spec;
use crate::common::json::string;
use crate::common::{files, json, secrets, text};
use crate::compat::host;
use crate::compat::parity::allowed::{self, Judgement, Scope};
use crate::compat::parity::edits::{Rule, remove_fields};
use crate::compat::parity::request;
use crate::compat::parity::sandbox::OFFLINE;
use crate::compat::pi::{agent_settings, keys, message};
use crate::compat::runner::probe::Probe;
use crate::driver::Driver;
use crate::mock::MockModel;
use crate::provider::entries::{Entry, INLINE_VARIABLE};
use crate::trace::{Kind, read};

const PROMPT: &str = "This is a check before a change of runner.";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Preflight<'a> {
    folder: &'a Folder,
    spec: &'a Spec,
    /// In the agent's folder, as a runner in a sandbox may be able to write nowhere else.
    scratch: TempDir,
}

impl<'a> Preflight<'a> {
    pub fn new(folder: &'a Folder, spec: &'a Spec) -> Result<Self> {
        let scratch = tempfile::tempdir_in(&folder.path)?;
        // One copy serves both, as the agent may be in mid-turn.
        let mut history = files::open_private(&scratch.path().join("history"))?;
        if folder.trace().exists() {
            let mut source = std::fs::File::open(folder.trace())?;
            source.seek(SeekFrom::Start(read::live_start(&folder.trace(), None)?))?;
            std::io::copy(&mut source, &mut history)?;
        }
        Ok(Self {
            folder,
            spec,
            scratch,
        })
    }

    /// Returns the rows of the table that the two requests need.
    pub async fn with_agent(&self, plan: &Alone) -> Result<Vec<&'static str>> {
        let mut ours = self.sent_by_agent(plan).await.context("agent failed")?;
        let caught = self.caught(&self.spec.runner(), true).await;
        let caught = caught.context("pi failed")?;
        let mut theirs = request::whole(string(&caught["url"]), &caught);
        theirs["proxy"] = caught["proxy"].clone();
        if let Some(path) = caught["extensions"][0].as_str() {
            bail!("its pi loads {path} even with --no-extensions; pass --host");
        }
        for request in [&mut ours, &mut theirs] {
            hide_keys(request, &plan.entry);
        }
        let [ours, theirs] = [ours, theirs].map(|request| {
            json!({
                "api": message::api_of(&plan.model.api),
                "window": plan.model.context_window,
                "max_output": plan.model.max_tokens,
                "requests": [request],
            })
        });
        judge(ours, theirs, allowed::rules(Scope::Cutover)).map_err(|error| {
            let secrets = keys::secrets(vec![plan.entry.clone()]);
            anyhow!(
                "agent (-) and pi (+) would not send the same request. \
                 Pass --host to have pi's code make it; or, if pi is older than 1.11, upgrade it.\n{}",
                secrets.mask(error.to_string())
            )
        })
    }

    /// Here pi's code makes both requests, so they must be equal.
    pub async fn with_host(&self) -> Result<()> {
        let old = self.spec.runner();
        let new = current::with_adapter(&old, host::NAME)?;
        let mut ours = self.caught(&new, false).await.context(
            "pi-host failed. Mend that, or pass --no-extensions to leave extensions behind",
        )?;
        let mut theirs = self.caught(&old, false).await.context("pi failed")?;
        for request in [&mut ours, &mut theirs] {
            remove_fields(request, &["timestamp"]);
        }
        judge(ours, theirs, Vec::new())
            .map(drop)
            .map_err(|error| anyhow!("pi-host (-) and pi (+) would not send the same:\n{error}"))
    }

    async fn sent_by_agent(&self, plan: &Alone) -> Result<Value> {
        let model = MockModel::start(&files::sibling_program("agentd"), &json!({}), &[])?;
        let real = Url::parse(plan.entry.base_url.as_deref().unwrap_or_default())?;
        let mut scripted = Url::parse(&model.base_url)?;
        scripted.set_path(real.path());
        scripted.set_query(real.query());
        let entry = Entry {
            base_url: Some(scripted.into()),
            ..plan.entry.clone()
        };
        let mut settings = self.spec.settings.clone();
        settings.overlay(&agent_settings::given(json!({
            "provider": entry.provider,
            "model": entry.name,
            "base_url": entry.base_url,
            "thinking": plan.thinking,
            "auto_compact": false,
        }))?);
        let file = self.path("settings.md");
        std::fs::write(&file, settings.to_document(self.spec.instructions()))?;

        let mut command = self.command(&plan.runner)?;
        command
            .arg("--settings")
            .arg(file)
            .env(INLINE_VARIABLE, json!({"models": [entry]}).to_string())
            .envs([("NO_PROXY", "127.0.0.1"), ("no_proxy", "127.0.0.1")]);
        let said = self.take_turn(command).await?;
        let requests = model.requests()?;
        let logged = requests.first().context(said)?;
        let url = real.join(string(&logged["url"]))?;
        let mut request = request::whole(url.as_str(), logged);
        request["proxy"] = json!(proxy_of(plan));
        Ok(request)
    }

    async fn caught(&self, runner: &str, is_alone: bool) -> Result<Value> {
        let probe = Probe {
            file: self.path(&files::random_hex(8)),
            is_alone,
        };
        let mut command = self.command(&shlex::split(runner).unwrap_or_default())?;
        command
            .args(Launch::of(self.spec)?.command_line.flags)
            .arg(format!("--probe={}", json!(probe)))
            .envs(OFFLINE);
        let said = self.take_turn(command).await?;
        let caught = std::fs::read(&probe.file).ok().context(said)?;
        Ok(json::parse(&caught)?)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn command(&self, words: &[String]) -> Result<Command> {
        let (program, arguments) = words.split_first().context("there is no runner")?;
        let cwd = self.spec.cwd()?;
        let mut command = Command::new(files::sibling_program(program));
        command
            .args(arguments)
            .env_clear()
            .envs(current::environment(self.folder))
            .env_remove(crate::runner::SUPERVISED_TRACE)
            .env("PWD", &cwd)
            .current_dir(cwd);
        Ok(command)
    }

    /// Returns what to say if it turns out to have made no request.
    async fn take_turn(&self, mut command: Command) -> Result<String> {
        let run = tempfile::tempdir_in(&self.scratch)?;
        let [trace, stderr] = [files::TRACE, "stderr"].map(|name| run.path().join(name));
        std::fs::copy(self.path("history"), &trace)?;
        command.arg("--trace").arg(trace);
        command.stderr(files::open_private(&stderr)?);
        let ended = tokio::time::timeout(PATIENCE, error_of_turn(command)).await;
        let error = match ended.context("it took too long").flatten() {
            Ok(error) => error,
            Err(error) => format!("{error:#}"),
        };
        let said = text::decode(std::fs::read(stderr)?);
        let said = text::tail(said.trim(), 1000);
        Ok(format!("it made no request: {error} {said}"))
    }
}

async fn error_of_turn(command: Command) -> Result<String> {
    let (mut driver, _) = Driver::start(command).await?;
    driver.prompt(PROMPT.into());
    let mut error = None;
    while !driver.is_idle()
        && let Some((event, _)) = driver.next().await
    {
        if let Kind::Result(result) = event.kind {
            error = result.error;
        }
    }
    driver.stop().await?;
    Ok(error.unwrap_or_default())
}

fn judge(ours: Value, theirs: Value, rules: Vec<Rule>) -> Result<Vec<&'static str>> {
    match allowed::judge(ours, theirs, rules) {
        Judgement {
            difference: Some(difference),
            ..
        } => bail!(difference),
        Judgement { used, .. } => Ok(used),
    }
}

fn proxy_of(plan: &Alone) -> Option<String> {
    let mut added = agent_settings::environment(&plan.setup).into_iter();
    let added = added.find(|(name, _)| *name == "HTTPS_PROXY");
    let own = ["https_proxy", "HTTPS_PROXY"].map(|name| plan.setup.variable(name));
    let own = own.into_iter().flatten().next().map(String::from);
    own.or(added.map(|(_, url)| url))
}

/// A key is compared by its hash. One from a command may be new each time, so it only has to be there.
fn hide_keys(request: &mut Value, entry: &Entry) {
    for (name, value) in request["headers"].as_object_mut().into_iter().flatten() {
        if name == "authorization" || secrets::names_a_credential(name) {
            *value = match entry.api_key_command {
                Some(_) => json!("a key"),
                None => json!(format!(
                    "hash {:04x}",
                    xxh3_64(string(value).as_bytes()) as u16
                )),
            };
        }
    }
}
