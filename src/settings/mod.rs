//! Every setting of an agent, declared once.
//!
//! A field of [`Settings`] is a flag of `agent` and `agentd start`. Its name is the key in front
//! matter, in `agent.md`, in `agentd set` and over HTTP, and a fork inherits it. To add a setting,
//! add a field here and read it where it matters.

mod file;
mod given;
mod keys;
mod layers;
mod values;

use std::num::NonZeroU64;
use std::sync::{LazyLock, OnceLock};

use clap::{ArgAction, Command, ValueHint};
use serde::{Deserialize, Serialize};

use crate::common::scalar::{one_or_many, parsed, some_parsed, switch};
use crate::provider::Thinking;
use crate::tools::sandbox::Mode;
pub use file::{FileKind, read_front_matter};
pub use given::{FromFlags, Given, Group};
pub use keys::{check_key, keys_of, keys_of_paths};
pub use layers::Layers;
pub use values::{Cents, NO_NAMES, Names, Time, WindowSize, looks_like_path};

pub const MODEL_KEYS: [&str; 3] = ["provider", "model", "base_url"];

const MODEL: &str = "Model";
const BUDGETS: &str = "Budgets for one turn";
const CONTEXT: &str = "Tools and context";
const RIGHTS: &str = "What tools may do";
const NETWORK: &str = "Network";

// A path is marked by `ValueHint::FilePath`, and what may be either text or a path by `AnyPath`.
#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// One that --list-models names; or ollama, llama.cpp or openai-compatible
    #[arg(long, value_name = "NAME", help_heading = MODEL)]
    pub provider: Option<String>,

    /// The provider's name for a model, or an entry in models.yaml
    #[arg(long, value_name = "NAME", help_heading = MODEL)]
    pub model: Option<String>,

    /// Tried in order when the model is down or out of quota
    #[arg(long = "fallback-model", value_name = "NAME", help_heading = MODEL)]
    #[serde(deserialize_with = "one_or_many")]
    pub fallback_models: Vec<String>,

    /// With the version, as in http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL", help_heading = MODEL)]
    pub base_url: Option<String>,

    /// Read this in place of ~/.config/agent/models.yaml
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = MODEL)]
    pub models_file: Option<String>,

    /// How hard the model reasons
    #[arg(long, value_name = "LEVEL", ignore_case = true, help_heading = MODEL)]
    pub thinking: Option<Thinking>,

    /// The model's window, if the catalogue lacks it or is wrong
    #[arg(long, value_name = "TOKENS", help_heading = MODEL)]
    #[serde(deserialize_with = "some_parsed")]
    pub context_window: Option<WindowSize>,

    /// The longest reply to ask for
    #[arg(long, value_name = "TOKENS", help_heading = MODEL)]
    #[serde(deserialize_with = "some_parsed")]
    pub max_output: Option<NonZeroU64>,

    /// Model calls; 0 for no limit
    #[arg(long = "max-iter", value_name = "N", default_value_t = 200, help_heading = BUDGETS)]
    #[serde(deserialize_with = "parsed")]
    pub max_iterations: u64,

    /// Refuses a model whose price is unknown
    #[arg(long = "max-cost", value_name = "CENTS", help_heading = BUDGETS)]
    #[serde(deserialize_with = "some_parsed")]
    pub max_cost_cents: Option<Cents>,

    /// Over the last 24 hours of the trace; under agentd, the turn then waits
    #[arg(long = "max-cost-per-day", value_name = "CENTS", help_heading = BUDGETS)]
    #[serde(deserialize_with = "some_parsed")]
    pub max_cost_cents_per_day: Option<Cents>,

    /// Seconds, or a time such as 10m; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "0", help_heading = BUDGETS)]
    #[serde(deserialize_with = "parsed")]
    pub timeout: Time,

    /// Of read, bash, edit, write, grep, find, ls, delegate and mcp; or all but delegate, or none
    #[arg(long, value_name = "A,B", default_value = "read,bash,edit,write", help_heading = CONTEXT)]
    pub tools: Names,

    /// For a command that names none; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "30m", help_heading = CONTEXT)]
    #[serde(deserialize_with = "parsed")]
    pub bash_timeout: Time,

    /// The program that runs commands, in place of bash
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = CONTEXT)]
    pub shell: Option<String>,

    /// Lines to run before each command, in its shell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = CONTEXT)]
    pub command_prefix: Option<String>,

    /// A variable that commands get
    #[arg(long, value_name = "NAME=VALUE", help_heading = CONTEXT)]
    #[serde(deserialize_with = "one_or_many")]
    pub command_env: Vec<String>,

    /// Where commands and the file tools may write
    #[arg(long, value_name = "MODE", default_value = "workspace", ignore_case = true, help_heading = RIGHTS)]
    pub sandbox: Mode,

    /// One more place that they may change
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, help_heading = RIGHTS)]
    #[serde(deserialize_with = "one_or_many")]
    pub writable: Vec<String>,

    /// Keep commands off the network
    #[arg(long = "no-network", action = ArgAction::SetFalse, help_heading = RIGHTS)]
    #[serde(deserialize_with = "switch")]
    pub network: bool,

    /// Under agentd, take no snapshots of the working folder, and so have no diff or undo
    #[arg(long = "no-snapshots", action = ArgAction::SetFalse, help_heading = RIGHTS)]
    #[serde(deserialize_with = "switch")]
    pub snapshots: bool,

    /// More tools whose calls need a person's approval; begin with none to drop a script's
    #[arg(long, value_name = "A,B", help_heading = RIGHTS)]
    #[serde(deserialize_with = "one_or_many")]
    pub ask: Vec<String>,

    /// A file of hooks, beside ~/.config/agent/hooks.json
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = RIGHTS)]
    #[serde(deserialize_with = "one_or_many")]
    pub hooks: Vec<String>,

    /// A file of MCP servers, beside ~/.config/agent/mcp.json
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = CONTEXT)]
    #[serde(deserialize_with = "one_or_many")]
    pub mcp: Vec<String>,

    /// A JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = CONTEXT)]
    pub schema: Option<String>,

    /// Let tools see this variable although it holds a key
    #[arg(long, value_name = "NAME", help_heading = CONTEXT)]
    #[serde(deserialize_with = "one_or_many")]
    pub keep_env: Vec<String>,

    /// Replaces the built-in instructions
    #[arg(long, value_name = "TEXT|FILE", value_hint = ValueHint::AnyPath, help_heading = CONTEXT)]
    #[arg(allow_hyphen_values = true)]
    pub system_prompt: Option<String>,

    /// Adds to the instructions
    #[arg(long, value_name = "TEXT|FILE", value_hint = ValueHint::AnyPath, help_heading = CONTEXT)]
    #[arg(allow_hyphen_values = true)]
    #[serde(deserialize_with = "one_or_many")]
    pub append_system_prompt: Vec<String>,

    /// Do not look for AGENTS.md and CLAUDE.md
    #[arg(long = "no-context-files", action = ArgAction::SetFalse, help_heading = CONTEXT)]
    #[serde(deserialize_with = "switch")]
    pub context_files: bool,

    /// Add a SKILL.md, or a folder of skills
    #[arg(long = "skill", value_name = "PATH", value_hint = ValueHint::FilePath)]
    #[arg(help_heading = CONTEXT)]
    #[serde(deserialize_with = "one_or_many")]
    pub skills: Vec<String>,

    /// Do not look for skills
    #[arg(long = "no-skills", action = ArgAction::SetFalse, help_heading = CONTEXT)]
    #[serde(deserialize_with = "switch")]
    pub find_skills: bool,

    /// Compact here, if that is before the window's end; 0 for there. By default 110000, or less
    /// where the price rises sooner
    #[arg(long, value_name = "TOKENS", help_heading = CONTEXT)]
    #[serde(deserialize_with = "some_parsed")]
    pub context_budget: Option<u64>,

    /// The newest history that a compaction leaves as it is; by default up to 20000
    #[arg(long, value_name = "TOKENS", help_heading = CONTEXT)]
    #[serde(deserialize_with = "some_parsed")]
    pub keep_recent: Option<u64>,

    /// Let a full window fail the turn
    #[arg(long = "no-auto-compact", action = ArgAction::SetFalse, help_heading = CONTEXT)]
    #[serde(deserialize_with = "switch")]
    pub auto_compact: bool,

    /// After a passing failure
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = NETWORK)]
    #[serde(deserialize_with = "parsed")]
    pub retries: u32,

    /// Before the first retry; it then doubles
    #[arg(long, value_name = "TIME", default_value = "1s", help_heading = NETWORK)]
    #[serde(deserialize_with = "parsed")]
    pub retry_delay: Time,

    /// Where that doubling ends; by default a minute, or 25s under agentd
    #[arg(long, value_name = "TIME", help_heading = NETWORK)]
    #[serde(deserialize_with = "some_parsed")]
    pub max_retry_delay: Option<Time>,

    /// To reach the server; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "30s", help_heading = NETWORK)]
    #[serde(deserialize_with = "parsed")]
    pub connect_timeout: Time,

    /// Until a reply begins; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "15m", help_heading = NETWORK)]
    #[serde(deserialize_with = "parsed")]
    pub first_content_timeout: Time,

    /// Between pieces of a reply, not counting keep-alives; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "5m", help_heading = NETWORK)]
    #[serde(deserialize_with = "parsed")]
    pub stall_timeout: Time,
}

impl Settings {
    pub fn tools_to_ask_about(&self) -> Vec<String> {
        let Ok(Names(names)) = self.ask.join(",").parse();
        names
    }

    pub fn fallback_names(&self) -> Vec<String> {
        split_at_commas(&self.fallback_models)
    }

    pub fn kept_variables(&self) -> Vec<String> {
        split_at_commas(&self.keep_env)
    }
}

fn split_at_commas(lists: &[String]) -> Vec<String> {
    let names = lists.iter().flat_map(|list| list.split(','));
    names
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect()
}

/// The flags declare them. Most runners are started with none, and so need no second parse to learn them.
static DEFAULTS: OnceLock<Settings> = OnceLock::new();

impl Default for Settings {
    fn default() -> Self {
        DEFAULTS.get_or_init(given::without_flags).clone()
    }
}

impl Group for Settings {
    fn flags() -> &'static Command {
        static FLAGS: LazyLock<Command> = LazyLock::new(given::make_flags::<Settings>);
        &FLAGS
    }

    fn note_as_defaults(self) {
        let _ = DEFAULTS.set(self);
    }
}

// What only an agent under `agentd` has. Its supervisor obeys these, and not its runner.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Supervision {
    /// For a new agent, by default this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::FilePath)]
    pub cwd: Option<String>,

    /// By default the agent program beside this one
    #[arg(long, value_name = "COMMAND")]
    pub runner: Option<String>,

    /// A shell command that gets each result event on stdin
    #[arg(long, value_name = "COMMAND")]
    pub on_turn_end: Option<String>,

    /// A shell command that gets a suspension event on stdin when a call waits for approval
    #[arg(long, value_name = "COMMAND")]
    pub on_approval: Option<String>,
}

impl Group for Supervision {
    fn flags() -> &'static Command {
        static FLAGS: LazyLock<Command> = LazyLock::new(given::make_flags::<Supervision>);
        &FLAGS
    }
}

/// The keys of an `agent.md`.
pub fn agent_keys() -> Vec<&'static str> {
    [keys_of::<Settings>(), keys_of::<Supervision>()].concat()
}
