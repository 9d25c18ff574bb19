//! A systemd user unit for one agent.

use std::fmt::Write;

use anyhow::Result;

use crate::agentd::store::folder::Folder;
use crate::common::files;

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

pub fn render(folder: &Folder) -> Result<String> {
    let name = &folder.name;
    let program = quote(&std::env::current_exe()?.to_string_lossy());
    let mut environment = format!(
        "Environment={}",
        quote(&format!(
            "AGENTD_STATE_DIR={}",
            files::state_dir()?.display()
        ))
    );
    for variable in [
        "PATH",
        "XDG_CONFIG_HOME",
        "AGENT_PROVIDER",
        "AGENT_MODEL",
        "AGENT_BASE_URL",
    ] {
        if let Some(value) = files::env(variable) {
            write!(
                environment,
                "\nEnvironment={}",
                quote(&format!("{variable}={value}"))
            )?;
        }
    }
    Ok(format!(
        "\
[Unit]
Description=Agent {name}

[Service]
Type=exec
ExecStart={program} start {name} --foreground
{environment}
# Keys belong in this file or in models.yaml, never in a unit.
EnvironmentFile=-%E/agent/env
# Only the supervisor gets SIGTERM, and the turn may take its time.
KillMode=mixed
TimeoutStopSec=infinity
Restart=on-failure
RestartSec=5

[Install]
WantedBy=default.target
"
    ))
}
