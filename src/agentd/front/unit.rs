//! A systemd user unit for one agent, or a template for all.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::agentd::store::folder::{Folder, SPEC};
use crate::common::{files, text};

const CARRIED_VARIABLES: [&str; 17] = [
    "PATH",
    "XDG_CONFIG_HOME",
    "AGENT_PROVIDER",
    "AGENT_MODEL",
    "AGENT_BASE_URL",
    "ANTHROPIC_BASE_URL",
    "OPENAI_BASE_URL",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// One word of a unit file, in which nothing is a specifier, an escape or a line end.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '%' => "%%".into(),
        '"' | '\\' => format!("\\{c}"),
        c if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn environment_lines() -> Result<String> {
    let line =
        |variable, value: &str| format!("Environment={}\n", quote(&format!("{variable}={value}")));
    let mut lines = line("AGENTD_STATE_DIR", &files::state_dir()?.to_string_lossy());
    for variable in CARRIED_VARIABLES {
        let Some(value) = files::env(variable) else {
            continue;
        };
        let is_address = variable.ends_with("_URL") || variable.to_uppercase().ends_with("_PROXY");
        if is_address && value.contains('@') {
            // Without it the agent would go round the proxy, so it cannot just be left out.
            ensure_in_key_file(variable)?;
        } else if variable.starts_with("SSL_CERT_") {
            lines += &line(variable, &std::path::absolute(value)?.to_string_lossy());
        } else {
            lines += &line(variable, &value);
        }
    }
    Ok(lines)
}

fn key_file() -> Result<PathBuf> {
    let folder = files::config_dir().context("there is no home folder")?;
    Ok(folder.join("env"))
}

/// Only a line that systemd obeys counts.
fn ensure_in_key_file(variable: &str) -> Result<()> {
    let path = key_file()?;
    let content = std::fs::read_to_string(&path).unwrap_or_default();
    let sets_it = |line: &str| {
        let assignment = line.split_once('=');
        assignment.is_some_and(|(name, value)| name.trim() == variable && !text::is_blank(value))
    };
    ensure!(
        content.lines().any(sets_it),
        "{variable} holds a password, which does not belong in a unit; \
         first add the line {variable}=... to {}",
        path.display()
    );
    Ok(())
}

/// With no agent, the template.
pub fn render(folder: Option<&Folder>) -> Result<String> {
    let name = folder.map_or("%i", |folder| &folder.name);
    // A mistyped instance would otherwise become a new agent, at work in the home folder.
    let spec = files::state_dir()?.join("agents").display().to_string();
    let spec = format!("{}/{name}/{SPEC}", quote(&spec).trim_matches('"'));
    let program = quote(&std::env::current_exe()?.to_string_lossy());
    let environment = environment_lines()?;
    // This setting takes no quotes.
    let key_file = quote(&key_file()?.to_string_lossy());
    let key_file = key_file.trim_matches('"');
    Ok(format!(
        "\
[Unit]
Description=Agent {name}
AssertPathExists={spec}

[Service]
Type=exec
ExecStart={program} start {name} --foreground
{environment}\
# Keys belong in this file or in models.yaml, never in a unit.
EnvironmentFile=-{key_file}
# Only the supervisor gets SIGTERM, and the turn may take its time.
KillMode=mixed
TimeoutStopSec=infinity
# A tool that the kernel kills for memory must not take the agent with it.
OOMPolicy=continue
Restart=on-failure
RestartSec=5

[Install]
WantedBy=default.target
"
    ))
}
