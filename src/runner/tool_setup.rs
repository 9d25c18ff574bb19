//! From settings to the tools, and to all that confines and guards them.

use super::inheritance::Inheritance;
use super::known_keys;
use crate::common::files;
use crate::common::secrets::Environment;
use crate::provider::entries::Entries;
use crate::settings::{Layers, Settings};
use crate::tools::ask::Ask;
use crate::tools::hooks::{Hooks, Moment};
use crate::tools::pipeline::ToolSettings;
use crate::tools::sandbox::{Mode, Policy, Sandbox};
use crate::tools::shell::ShellSetup;
use crate::tools::{self, mcp};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub fn lists(settings: &Settings, tool: &str) -> bool {
    settings
        .tools
        .0
        .iter()
        .any(|name| name.eq_ignore_ascii_case(tool))
}

/// The user's own file of that name if there is one, and then those that the settings name.
fn files_of(own_name: Option<&str>, named: &[String], cwd: &Path) -> Vec<PathBuf> {
    let own = own_name.and_then(|name| Some(files::config_dir()?.join(name)));
    let named = named.iter().map(|path| cwd.join(files::expand_home(path)));
    own.filter(|path| path.symlink_metadata().is_ok())
        .into_iter()
        .chain(named)
        .collect()
}

pub(super) fn tool_settings(
    settings: &Settings,
    layers: &Layers,
    entries: &Entries,
    cwd: &Path,
    inheritance: &mut Inheritance,
) -> Result<ToolSettings> {
    let tools = tools::select(&settings.tools.0)?;
    // Whoever narrows the tools must not get others that they did not name.
    let is_narrowed = layers.given().fields().contains_key("tools")
        && !lists(settings, mcp::ALL)
        && !lists(settings, "all");
    let environment = Environment::own();
    let server_files = files_of((!is_narrowed).then_some("mcp.json"), &settings.mcp, cwd);
    let servers = mcp::config::read(&server_files, &environment, |path| inheritance.read(path))?;
    let ask = Ask(settings.tools_to_ask_about());
    // The tools of a direct server may have any name, and are checked once it has started.
    if !servers.iter().any(|server| server.is_direct) {
        ask.check_unprefixed()?;
    }
    let hook_files = files_of(Some("hooks.json"), &settings.hooks, cwd);
    let mut hooks = Hooks::read(&hook_files, |path| inheritance.read(path))?;
    if inheritance.is_delegate() {
        // They judge the whole task, of which a delegate has only a part.
        hooks.remove(Moment::Stop);
    }
    let server_keys = servers
        .iter()
        .flat_map(|server| server.credentials())
        .collect();
    let policy = Policy {
        mode: if tools.is_empty() {
            Mode::Off
        } else {
            settings.sandbox
        },
        cwd: cwd.into(),
        writable: files_of(None, &settings.writable, cwd),
        key_files: [
            files_of(None, settings.models_file.as_slice(), cwd),
            server_files,
        ]
        .concat(),
        network: settings.network,
    };
    Ok(ToolSettings {
        tools,
        servers,
        cwd: cwd.into(),
        secrets: known_keys::secrets(
            entries,
            server_keys,
            &environment,
            &settings.kept_variables(),
        ),
        bash_timeout: settings.bash_timeout.as_limit(),
        shell_setup: Rc::new(shell_setup(settings, cwd)?),
        sandbox: Rc::new(Sandbox::new(policy, inheritance.places())?),
        hooks: Rc::new(hooks),
        ask,
        takes_snapshots: settings.snapshots,
    })
}

pub fn shell_setup(settings: &Settings, cwd: &Path) -> Result<ShellSetup> {
    let program = files_of(None, settings.shell.as_slice(), cwd).pop();
    if let Some(path) = &program {
        ensure!(path.is_file(), "shell: {}: no such file", path.display());
    }
    let variable = |given: &String| {
        let (name, value) = given
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .with_context(|| format!("command_env: {given:?} is not like NAME=VALUE"))?;
        Ok((name.into(), value.into()))
    };
    Ok(ShellSetup {
        program,
        prefix: settings.command_prefix.clone(),
        variables: settings
            .command_env
            .iter()
            .map(variable)
            .collect::<Result<_>>()?,
    })
}
