//! What would do the job of each thing that keeps an agent on the host.

use std::path::Path;

use crate::compat::pi::needs::Need;

/// A word of pi's API for extensions, and what `agent` has for that.
const BY_WORD: [(&str, &str); 11] = [
    ("registerTool", "an MCP server for its tools"),
    ("tool_call", "a PreToolUse hook"),
    ("tool_result", "a PostToolUse hook"),
    ("before_agent_start", "a UserPromptSubmit hook"),
    ("agent_end", "a Stop hook"),
    ("ui.confirm", "approvals with `ask`"),
    ("ui.select", "approvals with `ask`"),
    ("registerProvider", "an entry in models.yaml"),
    ("registerCommand", "a script or a skill for its commands"),
    (
        "sendUserMessage",
        "`agentd send` from the job that wakes it",
    ),
    ("triggerTurn", "`agentd send` from the job that wakes it"),
];
const SOURCE_ENDINGS: [&str; 4] = ["ts", "js", "mjs", "cjs"];

pub fn of(need: &Need) -> String {
    match need {
        Need::Extension(_, place) => for_code(place),
        Need::Package(_) => "let pi install it, and look again".into(),
        Need::McpServer(_) => "the same server in a file that the setting `mcp` names".into(),
        Need::Tool(_) => "`bash`, or an MCP server".into(),
        Need::Command(_) => "its text in the prompt; then cut over with --no-extensions".into(),
        Need::Model(_) => "an entry in models.yaml, for a gateway if need be".into(),
        Need::Setting(_) => "nothing; remove the setting to do without it".into(),
    }
}

/// This is only a search for words, so the advice is marked as a guess.
fn for_code(place: &Path) -> String {
    let code = sources(place);
    let used = BY_WORD.iter().filter(|(word, _)| code.contains(word));
    let mut found: Vec<&str> = used.map(|(_, replacement)| *replacement).collect();
    found.dedup();
    if found.is_empty() {
        return "probably nothing, as its source shows no tool, gate or provider".into();
    }
    format!("judging by its source, {}", found.join("; "))
}

fn sources(place: &Path) -> String {
    let mut walk = ignore::WalkBuilder::new(place);
    walk.standard_filters(false)
        .filter_entry(|entry| entry.file_name() != "node_modules");
    let is_source = |path: &Path| {
        let ending = path.extension().unwrap_or_default();
        SOURCE_ENDINGS.iter().any(|known| ending == *known)
    };
    walk.build()
        .flatten()
        .filter(|entry| is_source(entry.path()))
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok())
        .collect()
}
