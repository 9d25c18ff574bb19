//! A scratch home with a scripted model, in which any of the three programs can be started.
//!
//! The environment is clean and pi is offline, so nothing reaches the user's files or a real provider.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::edits;
use crate::common::files;
use crate::compat::pi::message;
use crate::compat::runner;
use crate::compat::runner::kept_session::KeptSession;
use crate::mock::MockModel;
use crate::provider::entries::INLINE_VARIABLE;
use crate::provider::presets;
use crate::trace::Api;

pub const OFFLINE: [(&str, &str); 3] = [
    ("PI_OFFLINE", "1"),
    ("PI_SKIP_VERSION_CHECK", "1"),
    ("PI_TELEMETRY", "0"),
];
/// No real set-up has this name, so a pi that ignores our folder fails to start.
const PROVIDER: &str = "omni-agent-scripted";
const MODEL: &str = "m1";
pub const MAX_OUTPUT: u64 = 16_384;
/// Dollars per million tokens.
const PRICES: [f64; 4] = [2.0, 8.0, 0.5, 4.0];

/// What every path is set up with.
pub struct Stage {
    pub api: Api,
    pub thinking: String,
    pub flags: Vec<String>,
    pub window: u64,
}

pub struct Sandbox {
    pub stage: Stage,
    pub model: MockModel,
    pub root: PathBuf,
    _folder: TempDir,
}

impl Sandbox {
    pub fn new(stage: Stage, script: &impl serde::Serialize) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("parity-").tempdir()?;
        let root = folder.path().canonicalize()?;
        ["work", "tmp", "pi", "state/runs/parity"]
            .iter()
            .try_for_each(|name| std::fs::create_dir_all(root.join(name)))?;
        let model = MockModel::start(&files::sibling_program("agentd"), script, &[])?;

        std::fs::write(
            root.join("pi/models.json"),
            pis_models(&stage, &model).to_string(),
        )?;
        let settings = json!({
            "enableInstallTelemetry": false,
            "cacheWarming": "off",
            "defaultProjectTrust": "always",
            "retry": {"baseDelayMs": 200, "maxRetries": 2, "provider": {"maxRetries": 0}},
        });
        std::fs::write(root.join("pi/settings.json"), settings.to_string())?;
        Ok(Self {
            stage,
            model,
            root,
            _folder: folder,
        })
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn trace(&self) -> PathBuf {
        self.root.join("state/runs/parity").join(files::TRACE)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(files::sibling_program(program));
        command
            .current_dir(self.work())
            .env_clear()
            .env("PATH", files::env("PATH").unwrap_or_default())
            .envs(OFFLINE);
        command.envs(
            [
                ("HOME", ""),
                ("TMPDIR", "tmp"),
                ("PI_CODING_AGENT_DIR", "pi"),
                ("AGENTD_STATE_DIR", "state"),
            ]
            .map(|(name, folder)| (name, self.root.join(folder))),
        );
        command.args([
            "--deltas",
            "--thinking",
            &self.stage.thinking,
            "--tools",
            &crate::tools::all_names().join(","),
        ]);
        command.args(&self.stage.flags);
        command.stderr(files::open_private(&self.root.join("stderr"))?);
        Ok(command)
    }

    /// Configured in its own terms, with none of the shim's code.
    pub fn agent(&self) -> Result<Command> {
        let provider = presets::for_api(self.stage.api);
        let [input, output, cache_read, cache_write] = PRICES;
        let mut entry = json!({
            "name": MODEL,
            "provider": provider,
            "base_url": self.model.base_url,
            "api_key": "dummy",
            "context": self.stage.window,
            "max_output": MAX_OUTPUT,
            "max_output_field": "max_completion_tokens",
            "images": true,
            "input": input,
            "output": output,
            "cache_read": cache_read,
            "cache_write": cache_write,
        });
        if self.stage.thinking == "off" {
            entry["thinking_format"] = json!("none");
        } else if self.stage.api == Api::Messages {
            entry["headers"] = json!({"anthropic-beta": "interleaved-thinking-2025-05-14"});
        }
        if self.stage.api == Api::Chat {
            entry["body"] = json!({"store": false});
        }
        let mut command = self.command(crate::runner::NAME)?;
        command.env(INLINE_VARIABLE, json!({"models": [entry]}).to_string());
        command.args([
            "--model",
            MODEL,
            "--max-iter=0",
            "--context-budget=0",
            "--sandbox=off",
            "--retries=2",
            "--retry-delay=200ms",
            "--run-id=parity",
        ]);
        Ok(command)
    }

    pub fn shim(&self) -> Result<Command> {
        let mut command = self.command("pi-shim")?;
        command.args([
            "--mode=rpc",
            "--emit=both",
            "--session-id=parity",
            "--provider",
            PROVIDER,
            "--model",
            MODEL,
        ]);
        Ok(command)
    }

    pub fn pi_runner(&self, pi: &str) -> Result<Command> {
        let mut command = self.command(runner::NAME)?;
        command.env("PI_COMMAND", pi).args([
            "--run-id=parity",
            "--provider",
            PROVIDER,
            "--model",
            MODEL,
        ]);
        Ok(command)
    }

    /// From pi's own session file.
    pub fn messages_kept_by_pi(&self) -> Result<Vec<Value>> {
        let file = KeptSession::first_file(&self.trace());
        let mut messages = Vec::new();
        for line in std::fs::read_to_string(file)?.lines() {
            messages.extend(edits::take(&mut line.parse()?, "message"));
        }
        Ok(messages)
    }

    /// Adds what the program said on stderr.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let said = std::fs::read_to_string(self.root.join("stderr")).unwrap_or_default();
        anyhow::anyhow!("{error:#} {}", crate::common::text::tail(said.trim(), 1000))
    }
}

fn pis_models(stage: &Stage, model: &MockModel) -> Value {
    let base_url = match stage.api {
        Api::Messages => model.base_url.trim_end_matches("/v1"),
        _ => &model.base_url,
    };
    let listed = json!({
        "id": MODEL,
        "reasoning": stage.thinking != "off",
        "input": ["text", "image"],
        "contextWindow": stage.window,
        "maxTokens": MAX_OUTPUT,
        "cost": message::PRICED.into_iter().zip(PRICES).collect::<Value>(),
    });
    let provider = json!({
        "baseUrl": base_url,
        "api": message::api_name(stage.api),
        "apiKey": "dummy",
        "models": [listed],
    });
    json!({"providers": {PROVIDER: provider}})
}
