//! The settings and the variables that make `agent` behave as pi would in a set-up.

use anyhow::Result;
use serde_json::{Value, json};

use super::model::Model;
use super::setup::Setup;
use super::{instructions, tools};
use crate::common::scalar;
use crate::settings::{Given, Settings};

/// Both runners keep this many tokens of the window free, unless told otherwise.
const USUAL_RESERVE: u64 = 16_384;
/// What pi tells its commands of the session.
const SESSION_VARIABLES: [&str; 5] = [
    "PI_SESSION_ID",
    "PI_SESSION_FILE",
    "PI_PROVIDER",
    "PI_MODEL",
    "PI_REASONING_LEVEL",
];

/// What is in use just now.
pub struct Choices<'a> {
    pub model: &'a Model,
    pub thinking: &'a str,
    pub session_id: &'a str,
    pub session_file: Option<String>,
}

pub fn given(settings: Value) -> Result<Given> {
    Given::from_json::<Settings>(&serde_json::from_value(settings)?)
}

/// All but the model and its level.
pub fn of(setup: &Setup, choices: &Choices) -> Result<Given> {
    let mut settings = without_our_limits();
    let parts = [
        json!({"tools": tools::as_setting(setup)}),
        instructions::settings(setup),
        retries(setup),
        compaction(setup, choices.model),
        shell(setup, session_variables(choices)),
    ];
    for part in parts {
        json_patch::merge(&mut settings, &part);
    }
    given(settings)
}

/// pi has none of these.
pub fn without_our_limits() -> Value {
    json!({"max_iterations": 0, "bash_timeout": 0, "context_budget": 0, "sandbox": "off"})
}

/// The `context_budget` that keeps so many tokens of the window free.
pub fn budget_for(window: u64, reserve: u64) -> u64 {
    if reserve > USUAL_RESERVE {
        window.saturating_sub(reserve)
    } else {
        0
    }
}

/// Values are passed on as they are written, so that the settings' own checks apply.
fn retries(setup: &Setup) -> Value {
    let milliseconds = |value: &Value| match scalar::as_typed(value)? {
        never if never == "disabled" => Some("0".to_owned()),
        number => Some(format!("{number}ms")),
    };
    let most = match setup.setting("/retry/maxRetries") {
        _ if *setup.setting("/retry/enabled") == false => json!(0),
        Value::Null => json!(3),
        written => written.clone(),
    };
    let idle = milliseconds(setup.setting("/httpIdleTimeoutMs"));
    let until_reply = milliseconds(setup.setting("/retry/provider/timeoutMs"));
    json!({
        "retries": most,
        "retry_delay": milliseconds(setup.setting("/retry/baseDelayMs")).unwrap_or("2s".into()),
        "max_retry_delay": milliseconds(setup.setting("/retry/maxAgentDelayMs")),
        "first_content_timeout": until_reply.or(idle.clone()),
        "stall_timeout": idle,
    })
}

fn compaction(setup: &Setup, model: &Model) -> Value {
    let own = &setup.setting("/compaction/modelOverrides")[model.reference()];
    let tokens = |name: &str| {
        own[name]
            .as_u64()
            .or(setup.setting(&format!("/compaction/{name}")).as_u64())
    };
    json!({
        "auto_compact": *setup.setting("/compaction/enabled") != false,
        "context_budget": budget_for(model.context_window, tokens("reserveTokens").unwrap_or(0)),
        "keep_recent": tokens("keepRecentTokens"),
    })
}

/// For the model's commands, and for the caller's own.
pub fn shell(setup: &Setup, session_variables: Vec<String>) -> Value {
    let text = |pointer| {
        setup
            .setting(pointer)
            .as_str()
            .filter(|one| !one.is_empty())
    };
    let mut variables = vec!["AI_AGENT=pi".to_owned(), "PI_CODING_AGENT=true".to_owned()];
    // pi keeps the programs that it has fetched there.
    let own_programs = setup.agent_dir.join("bin");
    if own_programs.is_dir() {
        let path = setup.variable("PATH").unwrap_or_default();
        variables.push(format!("PATH={}:{path}", own_programs.display()));
    }
    variables.extend(session_variables);
    json!({
        "shell": text("/shellPath"),
        "command_prefix": text("/shellCommandPrefix"),
        "command_env": variables,
    })
}

fn session_variables(choices: &Choices) -> Vec<String> {
    let values = [
        Some(choices.session_id),
        choices.session_file.as_deref(),
        Some(&choices.model.provider),
        Some(&choices.model.id),
        Some(choices.thinking),
    ];
    let pairs = SESSION_VARIABLES.iter().zip(values);
    pairs
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)))
        .collect()
}

/// What `agent` itself must have in its environment. An empty value counts as none.
pub fn environment(setup: &Setup) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    let proxy = setup.users_setting("httpProxy").as_str().map(str::trim);
    if let Some(proxy) = proxy.filter(|proxy| !proxy.is_empty()) {
        for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
            let is_set = setup
                .variable(name)
                .or(setup.variable(&name.to_lowercase()));
            if is_set.is_none() {
                variables.push((name, proxy.to_owned()));
            }
        }
    }
    // With a token, pi sends no key. `agent` would send either of these too.
    if setup.variable("ANTHROPIC_AUTH_TOKEN").is_some() {
        for name in ["ANTHROPIC_API_KEY", "AGENT_API_KEY"] {
            if setup.variable(name).is_some() {
                variables.push((name, String::new()));
            }
        }
    }
    variables
}
