//! The command line of `agent`.

use std::path::PathBuf;
use std::time::Duration;

use crate::program::parse_duration;
use crate::provider::Thinking;

const EXAMPLES: &str = "\
Examples:
  agent \"why does cargo test fail?\"           answer once, using tools
  git diff | agent review.md                  run a script on piped input
  agent --run-id fix \"now add a test\"         continue a named run
  printf 'one\\0two\\0' | agent                 two turns; prints events as JSON lines
  agent                                       on a terminal: a line is a prompt

Signals:
  SIGINT cancels the turn. SIGTERM finishes it and exits. SIGUSR1 ends it after the running tools.

Exit status of a single run:
  0 done, 1 failed, 2 bad usage or configuration, 3 a budget ran out, 130 cancelled or yielded

Tools run with your own rights, and do not ask first.";

/// Run an LLM agent on a script, a prompt, or NUL-terminated prompts from stdin.
#[derive(clap::Parser)]
#[command(name = "agent", version, after_help = EXAMPLES, args_override_self = true)]
pub struct Flags {
    /// A Markdown script or a prompt. With neither, prompts are read from stdin
    #[arg(value_name = "SCRIPT|PROMPT", value_hint = clap::ValueHint::FilePath)]
    pub task: Option<String>,
    /// Appended to the prompt, as is piped input
    #[arg(value_name = "ARG", allow_hyphen_values = true)]
    pub args: Vec<String>,

    /// anthropic, openai, openai-compatible, openrouter, ollama, gemini, groq, deepseek, mistral, xai or llama.cpp
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub provider: Option<String>,
    /// The provider's name for a model, or an entry in models.yaml
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub model: Option<String>,
    /// With the version, as in http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL", help_heading = "Model")]
    pub base_url: Option<String>,
    /// How hard the model reasons
    #[arg(long, value_name = "LEVEL", ignore_case = true, help_heading = "Model")]
    pub thinking: Option<Thinking>,
    /// The model's window, if the catalogue lacks it or is wrong
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(256..1 << 40), help_heading = "Model")]
    pub context_window: Option<u64>,
    /// The longest reply to ask for
    #[arg(long, value_name = "TOKENS", help_heading = "Model")]
    pub max_output: Option<u64>,

    /// Model calls; 0 for no limit [default: 200]
    #[arg(long, value_name = "N", help_heading = "Budgets for one turn")]
    pub max_iter: Option<u64>,
    /// Refuses a model whose price is unknown
    #[arg(long, value_name = "CENTS", help_heading = "Budgets for one turn")]
    pub max_cost: Option<f64>,
    /// Seconds, or a time such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Budgets for one turn")]
    pub timeout: Option<Duration>,

    /// Of read, bash, edit, write, grep, find, ls; or all, or none [default: read,bash,edit,write]
    #[arg(long, value_name = "A,B", help_heading = "Tools and context")]
    pub tools: Option<String>,
    /// For a command that names none; 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration, help_heading = "Tools and context")]
    pub bash_timeout: Duration,
    /// Let tools see this variable although it holds a key
    #[arg(long, value_name = "NAME", help_heading = "Tools and context")]
    pub keep_env: Vec<String>,
    /// Replaces the built-in instructions
    #[arg(
        long,
        value_name = "TEXT|FILE",
        allow_hyphen_values = true,
        help_heading = "Tools and context"
    )]
    pub system_prompt: Option<String>,
    /// Adds to the instructions
    #[arg(
        long,
        value_name = "TEXT|FILE",
        allow_hyphen_values = true,
        help_heading = "Tools and context"
    )]
    pub append_system_prompt: Vec<String>,
    /// Do not look for AGENTS.md and CLAUDE.md
    #[arg(long, help_heading = "Tools and context")]
    pub no_context_files: bool,
    /// Add a SKILL.md, or a folder of skills
    #[arg(long, value_name = "PATH", help_heading = "Tools and context")]
    pub skill: Vec<PathBuf>,
    /// Do not look for skills
    #[arg(long, help_heading = "Tools and context")]
    pub no_skills: bool,
    /// Compact the continued history before reading a prompt
    #[arg(long, value_name = "FOCUS", require_equals = true, help_heading = "Tools and context")]
    pub compact: Option<Option<String>>,
    /// Let a full window fail the turn
    #[arg(long, help_heading = "Tools and context")]
    pub no_auto_compact: bool,

    /// Record here, and continue the history that the file holds
    #[arg(long, value_name = "FILE", group = "record", help_heading = "Trace and output")]
    pub trace: Option<PathBuf>,
    /// The same, in runs/ID under the state folder
    #[arg(long, value_name = "ID", group = "record", help_heading = "Trace and output")]
    pub run_id: Option<String>,
    /// Record nothing
    #[arg(long, group = "record", help_heading = "Trace and output")]
    pub no_trace: bool,
    /// Print events as JSON lines
    #[arg(long, conflicts_with = "text", help_heading = "Trace and output")]
    pub json: bool,
    /// Print answers
    #[arg(long, help_heading = "Trace and output")]
    pub text: bool,
    /// Also print text, thinking, arguments and tool output as they stream
    #[arg(long, help_heading = "Trace and output")]
    pub deltas: bool,

    /// After a passing failure
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = "Network")]
    pub retries: u32,
    /// Before the first retry; it then doubles
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration, help_heading = "Network")]
    pub retry_delay: Duration,
    /// To reach the server
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration, help_heading = "Network")]
    pub connect_timeout: Duration,
    /// Until a reply begins
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration, help_heading = "Network")]
    pub first_content_timeout: Duration,
    /// Between pieces of a reply; keep-alives do not count
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration, help_heading = "Network")]
    pub stall_timeout: Duration,

    /// For supervisors: never run a frame that lacks its NUL, and stop if the parent dies
    #[arg(long)]
    pub driven: bool,
    /// Print the resolved configuration, and where each value came from
    #[arg(long)]
    pub dry_run: bool,
    /// Print a completion script
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}
