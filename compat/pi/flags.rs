//! pi's command line, but for what only its terminal uses.

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

/// pi's short flags of more than one letter.
const SHORT_FLAGS: [(&str, &str); 8] = [
    ("-nt", "--no-tools"),
    ("-nbt", "--no-builtin-tools"),
    ("-xt", "--exclude-tools"),
    ("-ne", "--no-extensions"),
    ("-ns", "--no-skills"),
    ("-np", "--no-prompt-templates"),
    ("-nc", "--no-context-files"),
    ("-na", "--no-approve"),
];

/// Stands in for `pi --mode rpc`, and runs `agent`. docs/pi-shim.md lists what differs.
#[derive(Clone, Default, Parser)]
#[command(name = "pi-shim", args_override_self = true)]
pub struct Flags {
    #[arg(long, value_parser = ["rpc", "text", "json"])]
    pub mode: Option<String>,
    /// Answer the messages, and exit
    #[arg(short, long)]
    pub print: bool,
    /// With --print: prompts, and files as @PATH
    pub messages: Vec<String>,
    /// List the models that have a key
    #[arg(long, value_name = "SEARCH", num_args = 0..=1)]
    pub list_models: Option<Option<String>>,
    /// Print Trace.Events in place of pi's events, or beside them
    #[arg(long, value_parser = ["pi", "trace", "both"])]
    pub emit: Option<String>,
    /// With --emit trace, also print deltas
    #[arg(long)]
    pub deltas: bool,
    /// Print the version of pi whose protocol this speaks
    #[arg(short, long)]
    pub version: bool,

    #[arg(long)]
    pub provider: Option<String>,
    #[arg(long, value_name = "[PROVIDER/]ID[:THINKING]")]
    pub model: Option<String>,
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub models: Vec<String>,
    #[arg(long)]
    pub api_key: Option<String>,
    #[arg(long)]
    pub thinking: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub append_system_prompt: Vec<String>,

    #[arg(long, value_name = "PATH|ID")]
    pub session: Option<String>,
    #[arg(long)]
    pub session_id: Option<String>,
    #[arg(long)]
    pub session_dir: Option<String>,
    #[arg(short = 'c', long = "continue")]
    pub continue_last: bool,
    #[arg(long, value_name = "PATH|ID")]
    pub fork: Option<String>,
    #[arg(long)]
    pub no_session: bool,
    #[arg(short, long)]
    pub name: Option<String>,
    #[arg(long)]
    pub agent_dir: Option<String>,

    #[arg(short, long, value_delimiter = ',', allow_hyphen_values = true)]
    pub tools: Option<Vec<String>>,
    #[arg(long, value_delimiter = ',')]
    pub exclude_tools: Vec<String>,
    #[arg(long, alias = "no-builtin-tools")]
    pub no_tools: bool,
    #[arg(short, long)]
    pub extension: Vec<String>,
    /// Go on without the extensions that pi would load
    #[arg(long)]
    pub no_extensions: bool,
    #[arg(long)]
    pub no_mcp: bool,
    #[arg(long)]
    pub skill: Vec<String>,
    #[arg(long)]
    pub no_skills: bool,
    #[arg(long)]
    pub prompt_template: Vec<String>,
    #[arg(long)]
    pub no_prompt_templates: bool,
    #[arg(long)]
    pub no_context_files: bool,
    #[arg(short, long, overrides_with = "no_approve")]
    pub approve: bool,
    #[arg(long)]
    pub no_approve: bool,

    /// These change nothing in RPC mode.
    #[arg(long, hide = true, aliases = ["no-themes", "verbose"])]
    offline: bool,
    #[arg(long, hide = true, aliases = ["use-theme", "tui-mode"])]
    theme: Vec<String>,

    /// As `--append-system-prompt` does, for when its texts reach `agent` by another way.
    #[arg(skip)]
    pub hides_appended_file: bool,
    /// Flags that pi leaves to its extensions.
    #[arg(skip)]
    pub unknown: Vec<String>,
}

impl Flags {
    pub fn is_rpc(&self) -> bool {
        self.mode.as_deref() == Some("rpc")
    }

    /// Whether this is one of pi's own long flags.
    pub fn has(flag: &str) -> bool {
        let command = Self::command();
        let mut names = command.get_arguments().filter_map(clap::Arg::get_long);
        names.any(|name| flag.strip_prefix("--") == Some(name))
    }

    pub fn read(arguments: impl IntoIterator<Item = String>) -> Result<Self, clap::Error> {
        let long = |word: String| {
            SHORT_FLAGS
                .iter()
                .find(|(short, _)| *short == word)
                .map_or(word, |(_, long)| (*long).into())
        };
        let mut words = vec!["pi-shim".to_owned()];
        words.extend(arguments.into_iter().map(long));
        let mut unknown = Vec::new();
        loop {
            let error = match Self::try_parse_from(&words) {
                Ok(flags) => return Ok(Self { unknown, ..flags }),
                Err(error) => error,
            };
            unknown.push(take_unknown_flag(&mut words, &error).ok_or(error)?);
        }
    }
}

/// Removes the long flag that the error is about, with its value, and returns its name.
fn take_unknown_flag(words: &mut Vec<String>, error: &clap::Error) -> Option<String> {
    let name = error.get(ContextKind::InvalidArg)?.to_string();
    let is_it = |word: &String| word.split('=').next() == Some(&name);
    let is_unknown = error.kind() == ErrorKind::UnknownArgument && name.starts_with("--");
    let at = words.iter().position(is_it).filter(|_| is_unknown)?;
    let has_own_value = words.remove(at).contains('=');
    if !has_own_value
        && words
            .get(at)
            .is_some_and(|next| !next.starts_with(['-', '@']))
    {
        words.remove(at);
    }
    Some(name)
}
