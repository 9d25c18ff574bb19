//! A systemd user unit for one agent.

use anyhow::{Result, ensure};

use crate::agentd::store::folder::Folder;
use crate::common::files;
use crate::common::secrets::Environment;
use crate::runner::credentials;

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
            ensure!(
                is_in_key_file(variable),
                "{variable} holds a password, which does not belong in a unit; \
                 first add the line {variable}=... to ~/.config/agent/env"
            );
        } else {
            lines += &line(variable, &value);
        }
    }
    Ok(lines)
}

fn is_in_key_file(variable: &str) -> bool {
    let variables = credentials::variables_for_systemd(&Environment::own());
    variables.iter().any(|(name, _)| name == variable)
}

pub fn render(folder: &Folder) -> Result<String> {
    let name = &folder.name;
    let program = quote(&std::env::current_exe()?.to_string_lossy());
    let environment = environment_lines()?;
    Ok(format!(
        "\
[Unit]
Description=Agent {name}

[Service]
Type=exec
ExecStart={program} start {name} --foreground
{environment}\
# Keys belong in this file or in models.yaml, never in a unit.
EnvironmentFile=-%E/agent/env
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
