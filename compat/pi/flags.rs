//! pi's command line, as far as RPC mode uses it.

use clap::Parser;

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
    /// Must be rpc
    #[arg(long)]
    pub mode: Option<String>,
    /// Print Trace.Events in place of pi's events
    #[arg(long, value_parser = ["pi", "trace"])]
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
    /// Refused: extensions cannot run here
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
    #[arg(short, long)]
    pub approve: bool,
    #[arg(long)]
    pub no_approve: bool,

    /// These change nothing in RPC mode.
    #[arg(long, hide = true, aliases = ["no-themes", "verbose"])]
    offline: bool,
    #[arg(long, hide = true, aliases = ["use-theme", "tui-mode"])]
    theme: Vec<String>,
}

impl Flags {
    pub fn read(arguments: impl IntoIterator<Item = String>) -> Result<Self, clap::Error> {
        let long = |word: String| {
            SHORT_FLAGS
                .iter()
                .find(|(short, _)| *short == word)
                .map_or(word, |(_, long)| (*long).into())
        };
        Self::try_parse_from(
            ["pi-shim".into()]
                .into_iter()
                .chain(arguments.into_iter().map(long)),
        )
    }
}
