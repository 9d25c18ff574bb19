//! The command line of `agent`. The flags that are settings are declared in [`crate::settings`].

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, ValueHint};

use super::printer::Style;
use crate::common::document::plain_key;
use crate::common::files;
use crate::settings::{FromFlags, Given, Settings, keys_of};

const OUTPUT: &str = "Trace and output";
const SHORTEST_NAME_WITH_SLIPS: usize = 7;
const EXAMPLES: &str = "\
Examples:
  agent \"why does cargo test fail?\"           answer once, using tools
  git diff | agent review.md                  run a script on piped input
  agent --run-id fix \"now add a test\"         continue a named run
  printf 'one\\0two\\0' | agent                 two turns; prints events as JSON lines
  agent                                       on a terminal: a line is a prompt

Signals:
  SIGINT cancels the turn. SIGTERM finishes it and exits. A second SIGTERM cancels it.
  SIGUSR1 ends it after the running tools.

Exit status of a single run:
  0 done, 1 failed, 2 bad usage or configuration, 3 a budget ran out, 130 cancelled or yielded

By default tools may change only the working folder, temporary files and build caches.";

/// Run an LLM agent on a script, a prompt, or NUL-terminated prompts from stdin.
#[derive(clap::Parser)]
#[command(name = "agent", version, after_help = EXAMPLES, args_override_self = true)]
pub struct Flags {
    /// A Markdown script or a prompt. With neither, prompts are read from stdin
    #[arg(value_name = "SCRIPT|PROMPT", value_hint = ValueHint::FilePath)]
    pub task: Option<String>,
    /// Appended to the prompt, as is piped input. After --, one may look like a flag
    #[arg(value_name = "ARG", allow_hyphen_values = true)]
    pub args: Vec<String>,
    /// The ARGs after `--`.
    #[arg(skip)]
    pub literal_args: Vec<String>,

    #[command(flatten)]
    settings: FromFlags<Settings>,
    /// The flags that are settings and the `--settings` files, in the order of the command line.
    #[arg(skip)]
    pub sources: Vec<Source>,
    /// Settings as front matter, and instructions below it. A change holds from the next turn
    #[arg(long = "settings", value_name = "FILE")]
    settings_files: Vec<PathBuf>,

    /// Record here, and continue the history that the file holds
    #[arg(long, value_name = "FILE", group = "record", help_heading = OUTPUT)]
    trace: Option<PathBuf>,
    /// The same, in runs/ID under the state folder
    #[arg(long, value_name = "ID", group = "record", help_heading = OUTPUT)]
    run_id: Option<String>,
    /// Record nothing
    #[arg(long, group = "record", help_heading = OUTPUT)]
    no_trace: bool,
    /// Compact the continued history before reading a prompt
    #[arg(long, value_name = "FOCUS", require_equals = true, help_heading = OUTPUT)]
    pub compact: Option<Option<String>>,
    /// Print events as JSON lines
    #[arg(long, conflicts_with = "text", help_heading = OUTPUT)]
    json: bool,
    /// Print answers
    #[arg(long, help_heading = OUTPUT)]
    text: bool,
    /// Also print text, thinking, arguments and tool output as they stream
    #[arg(long, help_heading = OUTPUT)]
    deltas: bool,

    /// For supervisors: never run a frame that lacks its NUL, and stop if the parent dies
    #[arg(long)]
    pub driven: bool,
    /// Print the resolved configuration, and where each value came from
    #[arg(long)]
    pub dry_run: bool,
    /// In a dry run, start the MCP servers to check the names that --ask has for their tools
    #[arg(long, requires = "dry_run")]
    pub check_ask: bool,
    /// The same, but always start them
    #[arg(long, requires = "dry_run")]
    pub check_servers: bool,
    /// Print the catalogue of models, or those with this in their name
    #[arg(long, value_name = "WORD")]
    pub list_models: Option<Option<String>>,
    /// Print a completion script
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}

#[derive(Clone)]
pub enum Source {
    Flags(Given),
    File(PathBuf),
}

/// For each `--settings`, the settings whose flags begin before it.
fn keys_before_each_file(matches: &ArgMatches) -> Vec<Vec<&'static str>> {
    let keys_before = |position: usize| {
        let mut keys = keys_of::<Settings>();
        keys.retain(|key| matches.index_of(key).is_some_and(|at| at < position));
        keys
    };
    let positions = matches.indices_of("settings_files").into_iter().flatten();
    positions.map(keys_before).collect()
}

impl Flags {
    /// Exits on bad usage.
    pub fn from_command_line() -> Self {
        // The parser would not tell which ARGs came after the `--`.
        let words: Vec<OsString> = std::env::args_os().collect();
        let dashes = words
            .iter()
            .position(|word| word == "--")
            .unwrap_or(words.len());
        let mut literal = words
            .iter()
            .skip(dashes + 1)
            .map(|word| word.to_string_lossy().into_owned());

        let mut matches = Self::command().get_matches_from(&words[..dashes]);
        let keys_before_files = keys_before_each_file(&matches);
        let mut flags =
            Self::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
        flags.task = flags.task.or_else(|| literal.next());
        flags.literal_args = literal.collect();

        let mut later = std::mem::take(&mut flags.settings.given);
        for (path, keys) in flags.settings_files.iter().zip(keys_before_files) {
            let earlier;
            (earlier, later) = later.partition(|key| keys.contains(&key));
            flags
                .sources
                .extend([Source::Flags(earlier), Source::File(path.clone())]);
        }
        flags.sources.push(Source::Flags(later));
        flags
    }

    /// Whether the word is one of these flags, a setting's key spelt as one, or a slip for either.
    pub fn is_ours(word: &str) -> bool {
        let Some(name) = word.strip_prefix("--") else {
            return false;
        };
        let name = plain_key(name.split('=').next().unwrap_or(name));
        // Short names are too often one letter from another word, as `text` is from `test`.
        let slips = if name.len() < SHORTEST_NAME_WITH_SLIPS {
            0
        } else {
            1
        };
        let is_meant = |ours: &str| strsim::damerau_levenshtein(&plain_key(ours), &name) <= slips;
        let command = Self::command();
        let mut options = command.get_arguments().filter(|flag| !flag.is_positional());
        options
            .any(|flag| is_meant(flag.get_id().as_str()) || flag.get_long().is_some_and(is_meant))
    }

    pub fn run_id_and_trace(&self) -> Result<(String, Option<PathBuf>)> {
        let run_id = self.run_id.clone().unwrap_or_else(files::new_run_id);
        let trace = match &self.trace {
            _ if self.no_trace => None,
            Some(path) => Some(path.clone()),
            None => Some(files::trace_for_run(&run_id)?),
        };
        Ok((run_id, trace))
    }

    /// With a schema, stdout may hold only the answer that fits it.
    pub fn style_for(&self, has_schema: bool) -> Style {
        match self.style() {
            Style::Streamed if has_schema => Style::Answers,
            style => style,
        }
    }

    pub fn style(&self) -> Style {
        let is_terminal = std::io::stdout().is_terminal();
        let wants_answers = self.text || is_terminal || self.task.is_some();
        if self.json || !wants_answers {
            Style::Events {
                deltas: self.deltas,
            }
        } else if is_terminal || self.deltas {
            Style::Streamed
        } else {
            Style::Answers
        }
    }
}
