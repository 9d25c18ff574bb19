//! How an agent runs pi's code now: its runner's words, its environment, and the set-up that pi finds.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::Launch;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::Spec;
use crate::common::secrets;
use crate::compat::pi::flags::Flags;
use crate::compat::pi::program;
use crate::compat::pi::setup::{Environment, Setup, own_environment};
use crate::compat::runner::kept_session;
use crate::compat::{host, runner};
use crate::settings::Settings;

const BY_HAND: &str =
    "which may be a sandbox; pass --host to keep it, or change the runner by hand";

pub struct Current {
    /// The words before the runner's name.
    pub wrapper: Vec<String>,
    pub flags: host::runner::Flags,
    pub setup: Setup,
}

fn is_program(word: &str, name: &str) -> bool {
    Path::new(word).file_name().is_some_and(|own| own == name)
}

/// `pi-runner` or `pi-host`, if the word names one.
fn adapter_named(word: &str) -> Option<&'static str> {
    let mut names = [runner::NAME, host::NAME].into_iter();
    names.find(|name| is_program(word, name))
}

pub fn adapter_of(spec: &Spec) -> Option<&'static str> {
    let words = shlex::split(&spec.runner()).unwrap_or_default();
    words.iter().find_map(|word| adapter_named(word))
}

/// The same `runner` setting, with this adapter in the place of the other.
pub fn with_adapter(runner: &str, name: &str) -> Result<String> {
    let mut words = shlex::split(runner).unwrap_or_default();
    if let Some(word) = words.iter_mut().find(|word| adapter_named(word).is_some()) {
        *word = Path::new(word).with_file_name(name).display().to_string();
    }
    command_line(&words)
}

/// It is for people to read, so it has no more quotes than it needs.
pub fn command_line(words: &[String]) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-=,./_:".contains(c);
    let mut quoted = Vec::new();
    for word in words {
        if !word.is_empty() && word.chars().all(is_plain) {
            quoted.push(word.into());
        } else {
            quoted.push(shlex::try_quote(word)?);
        }
    }
    Ok(quoted.join(" "))
}

/// A live agent has the environment that it was started in, which need not be ours.
pub fn environment(folder: &Folder) -> Environment {
    let pid = Report::read(folder).supervisor_pid;
    pid.filter(|_| folder.is_alive())
        .and_then(secrets::Environment::of_process)
        .map_or_else(own_environment, |found| found.0)
}

impl Current {
    /// For the new runner line. What `agent.md` says goes on reaching the runner from there, and a copy
    /// in that line would outlive its removal.
    pub fn without_settings(folder: &Folder) -> Result<Self> {
        let mut spec = Spec::read(folder)?;
        // Whether anything is appended decides whether pi reads its own file for that.
        (spec.settings, _) = spec.settings.partition(|key| key == "append_system_prompt");
        Self::read(folder, &spec)
    }

    pub fn drop_extensions(&mut self) {
        self.setup.flags.no_extensions = true;
        self.setup.flags.extension.clear();
    }

    /// Fails if anything stands between the supervisor and pi that could change what pi sees.
    pub fn read(folder: &Folder, spec: &Spec) -> Result<Self> {
        let command = Launch::of(spec)?.bare_command();
        let words: Vec<String> = std::iter::once(command.get_program())
            .chain(command.get_args())
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let start = words.iter().position(|word| adapter_named(word).is_some());
        let (wrapper, own) = words.split_at(start.unwrap_or(0));

        let mut environment = environment(folder);
        for word in wrapper.iter().filter(|word| !is_program(word, "env")) {
            let (name, value) = word
                .split_once('=')
                .with_context(|| format!("its runner is wrapped in {word}, {BY_HAND}"))?;
            environment.insert(name.into(), value.into());
        }
        ensure!(
            kept_session::ran_as_in(&environment, &folder.trace()),
            "it last ran with another PI_COMMAND or PI_CODING_AGENT_DIR than this shell has; \
             set them as they were, or start it first"
        );
        let flags = host::runner::Flags::try_parse_from(own)?;
        let words = [flags_in_pi_command(&environment)?, flags.common.for_pi()].concat();
        let mut for_pi = Flags::read(words).context("PI_COMMAND has a flag that we lack")?;
        // What `agent.md` appends goes on reaching the runner from there.
        let appended = spec.settings.to_group::<Settings>()?.append_system_prompt;
        let is_in_spec = |text: &String| text == spec.instructions() || appended.contains(text);
        for_pi.hides_appended_file = !for_pi.append_system_prompt.is_empty();
        for_pi.append_system_prompt.retain(|text| !is_in_spec(text));
        // Only the shim obeys it.
        environment.remove("PI_SHIM_NO_EXTENSIONS");
        Ok(Self {
            wrapper: wrapper.into(),
            flags,
            setup: Setup::load(for_pi, environment, spec.cwd()?)?,
        })
    }
}

fn flags_in_pi_command(environment: &Environment) -> Result<Vec<String>> {
    let words = program::command_words(environment.get("PI_COMMAND").map(String::as_str))?;
    let (program, flags) = program::split(&words);
    let is_plain = match program {
        [pi] => is_program(pi, "pi") || is_program(pi, "cli.js"),
        [node, _script] => is_program(node, "node"),
        _ => false,
    };
    let program = program.join(" ");
    ensure!(is_plain, "PI_COMMAND wraps pi in {program}, {BY_HAND}");
    Ok(flags.into())
}
