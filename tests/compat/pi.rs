//! A home that is set up for pi, and a client of its RPC protocol.

use crate::support::*;

pub const OLD: &str = "0.73.1";
pub const NEW: &str = "1.11.0";
pub const SHIM: &str = "pi-shim";

/// The path of a release of real pi.
pub fn real(version: &str) -> String {
    peers()
        .join(format!("pi-{version}/node_modules/.bin/pi"))
        .display()
        .to_string()
}

pub fn pi_home(script: Value) -> Home {
    set_up_for_pi(Home::new(script))
}

pub fn set_up_for_pi(mut home: Home) -> Home {
    let url = home.model.base_url.clone();
    home.env = vec![
        ("PI_OFFLINE", "1".into()),
        ("PI_SKIP_VERSION_CHECK", "1".into()),
        ("PI_TELEMETRY", "0".into()),
    ];
    if std::env::var_os("PEERS").is_some() {
        home.tools = Some(peers().join("tools/bin"));
    }
    let priced = json!({"id": "m2", "reasoning": true, "input": ["text", "image"], "cost": {"input": 2, "output": 8, "cacheRead": 0.5, "cacheWrite": 4}});
    let providers = json!({
        "mock": {"baseUrl": url, "api": "openai-completions", "apiKey": "dummy", "models": [{"id": "m1"}, priced]},
        "mocka": {"baseUrl": url.trim_end_matches("/v1"), "api": "anthropic-messages", "apiKey": "dummy", "models": [{"id": "a1", "reasoning": true}]},
    });
    home.write(
        "../.pi/agent/models.json",
        json!({"providers": providers}).to_string(),
    );
    let retry = json!({"baseDelayMs": 300, "maxRetries": 2, "provider": {"maxRetries": 0}});
    let settings = json!({"defaultProvider": "mock", "defaultModel": "m1", "enableInstallTelemetry": false, "cacheWarming": "off", "retry": retry});
    home.write("../.pi/agent/settings.json", settings.to_string());
    home
}

pub fn rpc(home: &Home, program: &str, args: &[&str]) -> Process {
    Process::spawn(home.command(program, &[&["--mode", "rpc"], args].concat()))
}

pub trait Rpc {
    fn send(&mut self, command: Value);
    /// Sends a command and returns its response.
    fn request(&mut self, command: Value) -> Value;
    /// Sends a prompt and returns its `agent_end`.
    fn run(&mut self, message: &str) -> Value;

    fn get(&mut self, what: &str) -> Value {
        self.request(json!({"type": format!("get_{what}")}))["data"].take()
    }
}

impl Rpc for Process {
    fn send(&mut self, command: Value) {
        self.write(format!("{command}\n"));
    }

    fn request(&mut self, command: Value) -> Value {
        self.send(command.clone());
        std::iter::repeat_with(|| self.until("response"))
            .find(|response| response["command"] == command["type"])
            .unwrap()
    }

    fn run(&mut self, message: &str) -> Value {
        assert_eq!(
            self.request(json!({"type": "prompt", "message": message}))["success"],
            true
        );
        self.until("agent_end")
    }
}
