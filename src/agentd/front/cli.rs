//! The command line of `agentd`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::common::document::plain_key;
use crate::program::parse_duration;
use crate::settings::{FromFlags, Settings, Supervision};

const EXAMPLES: &str = "\
Examples:
  agentd start helper                         an agent in this folder
  agentd send helper --wait \"run the tests\"   queue a prompt, and print its answer
  agentd attach helper                        watch it work, and talk to it
  agentd debug helper --at 12                 what the model was given at event 12

ID is an agent's name, a run id or a trace file.";

/// Keep named agents alive, and replay and debug any run.
#[derive(clap::Parser)]
#[command(name = "agentd", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an agent if it is new, start it, and return when it is ready
    Start {
        #[command(flatten)]
        agents: Agents,
        #[command(flatten)]
        supervision: FromFlags<Supervision>,
        #[command(flatten)]
        settings: FromFlags<Settings>,
        /// Supervise it here, under systemd or as a container's first process
        #[arg(long, conflicts_with = "all")]
        foreground: bool,
    },
    /// Queue a prompt, and print its number
    Send {
        name: String,
        /// Piped input is appended to it
        #[arg(allow_hyphen_values = true, value_parser = parse_text)]
        text: Option<String>,
        /// Print the answer instead, and exit as agent would
        #[arg(long)]
        wait: bool,
        /// Stop waiting after this long, with status 124; the turn goes on
        #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "wait")]
        timeout: Option<Duration>,
        /// Go ahead of the queue, and end the running turn after its present tools
        #[arg(long)]
        steer: bool,
        /// Queue nothing new if this key was sent before
        #[arg(long)]
        key: Option<String>,
    },
    /// Wait for prompt N or for a run, and print its answer; or wait for all prompts
    Wait {
        name: String,
        n: Option<u64>,
        /// Stop waiting after this long, with status 124
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Follow the conversation as it streams, and take part in it
    Attach { name: String },
    /// Show the fleet, live
    Top,
    /// List an agent's prompts, and what has become of each
    Queue {
        name: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Queue prompt N again, and print its new number
    Retry { name: String, n: u64 },
    /// Show what prompt N, or the last that changed anything, did to the working folder
    Diff { name: String, n: Option<u64> },
    /// Take that change back, and tell the model. A second undo takes back the first
    Undo { name: String, n: Option<u64> },
    /// Cancel prompt N, the running one, or a detached run
    Cancel { name: String, n: Option<u64> },
    /// Let the call that waits run
    Approve {
        name: String,
        /// Only if it is this call
        #[arg(long, value_name = "ID")]
        call: Option<String>,
    },
    /// Refuse the call that waits
    Deny {
        name: String,
        /// For the model
        reason: Option<String>,
        /// Only if it is this call
        #[arg(long, value_name = "ID")]
        call: Option<String>,
    },
    /// Let the turn finish, then stop; the queue is kept
    Stop(Halt),
    /// Stop, then start with this shell's environment, unless that would fail
    Restart(Halt),
    /// Empty an agent's history; the trace is kept
    Reset {
        name: String,
        /// Delete the trace too
        #[arg(long)]
        purge: bool,
    },
    /// Stop and remove an agent; its trace is kept as a run
    Rm {
        name: String,
        /// Cancel the running turn
        #[arg(long)]
        now: bool,
        /// Delete the trace too
        #[arg(long)]
        purge: bool,
    },
    /// Change agent.md, from the next turn on. KEY= removes a setting; repeat a KEY for a list
    Set {
        name: String,
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = parse_assignment)]
        assignments: Vec<(String, String)>,
    },
    /// Run a script once, detached, and print the run's id
    Run {
        /// As for agent
        #[arg(
            value_name = "SCRIPT [ARG]",
            required = true,
            allow_hyphen_values = true
        )]
        arguments: Vec<String>,
    },
    /// Show agents and detached runs
    Status {
        id: Option<String>,
        /// Include every recorded run
        #[arg(long)]
        all: bool,
        /// Show what was spent in this time, such as 24h; with an ID, in each turn
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        since: Option<Duration>,
        /// Fail unless that agent is up and can take prompts
        #[arg(long, requires = "id")]
        check: bool,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show the conversation
    Logs {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Go on as more arrives
        #[arg(short, long)]
        follow: bool,
        /// Start with the last N entries of each
        #[arg(short = 'n', long, value_name = "N")]
        last: Option<usize>,
        /// Print the events
        #[arg(long)]
        json: bool,
    },
    /// Show the timeline of a run, or check it
    Replay {
        id: String,
        /// Stop at this event
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
        /// Show only the tools, with their whole arguments
        #[arg(long, group = "form")]
        tool_calls: bool,
        /// Check each event against those before it, and name the first that is wrong
        #[arg(long, group = "form", conflicts_with = "at")]
        verify: bool,
        /// Write one self-contained page
        #[arg(long, value_name = "FILE", group = "form")]
        html: Option<PathBuf>,
    },
    /// Show what the model was given
    Debug {
        id: String,
        /// By default, the end
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
        /// Print each part whole
        #[arg(long)]
        full: bool,
        /// Print JSON, with each part whole
        #[arg(long)]
        json: bool,
    },
    /// Create an agent with the history of another, or of a run
    Fork {
        id: String,
        new: String,
        /// By default, the end
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
        /// Make it a working folder here, as the old one was at that point
        #[arg(long, value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Remove finished runs and old snapshots, but never an agent's trace
    Gc {
        /// Such as 30d
        #[arg(long, value_name = "TIME", value_parser = crate::agentd::client::gc::parse_age)]
        older_than: Duration,
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
    /// Send a trace to an OpenTelemetry collector
    Export(super::otlp::Options),
    /// Print a systemd user unit; with no NAME, the template agentd@.service
    Unit {
        name: Option<String>,
        /// Print a StatefulSet instead
        #[arg(long, requires_all = ["name", "image"])]
        kubernetes: bool,
        /// One that was built from the Containerfile
        #[arg(long, requires = "kubernetes")]
        image: Option<String>,
    },
    /// Print a token that can only send to this agent over HTTP
    Token {
        name: String,
        /// End the old one, and print a new one
        #[arg(long)]
        renew: bool,
    },
    /// Serve an editor over the Agent Client Protocol. Each session is a new agent, or all are NAME
    Acp {
        name: Option<String>,
        #[command(flatten)]
        settings: FromFlags<Settings>,
    },
    /// Serve these commands over HTTP
    Daemon {
        /// 0 takes a free one
        #[arg(long, default_value_t = 8400)]
        port: u16,
        /// Whoever has the token has your shell, and this is plain HTTP
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        bind: IpAddr,
    },
    /// Serve a scripted model, and print its base URL
    MockModel(crate::mock::Options),
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Supervise { name: String },
}

#[derive(clap::Args)]
pub struct Agents {
    #[arg(value_name = "NAME", required_unless_present = "all")]
    pub names: Vec<String>,
    /// Every agent; for restart, every one that is up
    #[arg(long, conflicts_with = "names")]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Halt {
    #[command(flatten)]
    pub agents: Agents,
    /// Cancel the running turn
    #[arg(long)]
    pub now: bool,
}

fn parse_text(text: &str) -> Result<String, &'static str> {
    if crate::program::is_flag(text) {
        Err("there is no such option; to send it as text, use stdin")
    } else {
        Ok(text.into())
    }
}

fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((plain_key(key), value.into()))
}
