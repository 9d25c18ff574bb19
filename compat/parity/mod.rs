//! The parity harness: one scenario, several paths, and a diff of what each did.
//!
//! `agent` is the reference. The shim must match it exactly. Real pi must match it but for the rows
//! of the table in `MIGRATION.md`, and each of those must still be needed.

pub mod allowed;
pub mod edits;
mod observe;
mod play;
mod random;
mod report;
pub mod request;
mod rules;
pub mod sandbox;
pub mod scenario;
mod witness;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use serde_json::Value;

use crate::common::{files, json};
use crate::program::misuse;
use crate::sys::stdio::note;
use crate::trace::Api;
use allowed::Scope;
use report::{Report, Row, Verdict};
use scenario::Scenario;

#[derive(clap::Args)]
pub struct Options {
    /// Your own scenarios, in place of the built-in ones
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A real pi to compare with; give it once for each [default: PI_COMMAND, or pi on PATH]
    #[arg(long, value_name = "COMMAND")]
    pi: Vec<String>,
    /// Compare only agent and pi-shim
    #[arg(long, conflicts_with = "pi")]
    no_pi: bool,
    /// Only the scenarios whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How many random scenarios to add to the built-in ones
    #[arg(long, value_name = "N", default_value_t = 4)]
    random: u64,
    /// Of the first random scenario
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Keep what each path did in this folder, with its trace
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum Path {
    Agent,
    Shim,
    /// The version is `None` if that command does not run.
    Pi {
        command: String,
        version: Option<String>,
    },
}

impl Path {
    fn pi(command: String) -> Self {
        let version = || {
            let words = super::pi::program::command_words(Some(&command)).ok()?;
            let home = tempfile::tempdir().ok()?;
            let mut pi = Command::new(&words[0]);
            pi.args(&words[1..])
                .arg("--version")
                .env_clear()
                .env("PATH", files::env("PATH")?)
                .env("HOME", home.path())
                .envs(sandbox::OFFLINE);
            let output = pi
                .stdin(Stdio::null())
                .output()
                .ok()
                .filter(|output| output.status.success())?;
            Some(
                crate::common::text::decode([output.stdout, output.stderr].concat())
                    .split_whitespace()
                    .last()?
                    .to_owned(),
            )
        };
        Self::Pi {
            version: version(),
            command,
        }
    }

    fn title(&self) -> String {
        match self {
            Self::Agent => "agent".into(),
            Self::Shim => "pi-shim".into(),
            Self::Pi { command, version } => version
                .as_ref()
                .map_or(command.clone(), |version| format!("pi {version}")),
        }
    }
}

/// Returns whether every path ran, and matched.
pub async fn main(options: Options) -> Result<bool> {
    let mut scenarios = scenario::load(&options.files).map_err(misuse)?;
    let is_whole_suite = options.files.is_empty() && options.only.is_none();
    if options.files.is_empty() {
        scenarios.extend(
            (0..options.random).map(|offset| random::scenario(options.seed.wrapping_add(offset))),
        );
    }
    scenarios.retain(|scenario| {
        options
            .only
            .as_ref()
            .is_none_or(|text| scenario.name.contains(text))
    });
    ensure!(!scenarios.is_empty(), "there is no scenario to run");

    let usual = (options.pi.is_empty() && !options.no_pi)
        .then(|| files::env("PI_COMMAND").unwrap_or("pi".into()));
    let paths: Vec<Path> = [Path::Agent, Path::Shim]
        .into_iter()
        .chain(options.pi.iter().cloned().chain(usual).map(Path::pi))
        .collect();
    let cases: Vec<_> = scenarios
        .iter()
        .flat_map(|scenario| scenario.apis.iter().map(move |api| (scenario, *api)))
        .collect();
    let jobs = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(8);
    let rows = futures_util::stream::iter(&cases)
        .map(|(scenario, api)| run_case(scenario, *api, &paths, options.keep.as_deref()))
        .buffered(jobs);
    let rows = rows.enumerate().map(|(index, row)| {
        note(format_args!(
            "[{}/{}] {} ({})",
            index + 1,
            cases.len(),
            row.scenario,
            json::name(&row.api)
        ));
        row
    });
    let report = Report::new(&paths, rows.collect().await, is_whole_suite);
    report.print(options.json).map(|()| report.passed)
}

async fn run_case(
    scenario: &Scenario,
    api: Api,
    paths: &[Path],
    keep: Option<&std::path::Path>,
) -> Row {
    let mut reference = None;
    let mut verdicts = Vec::new();
    for path in paths {
        let verdict = try_path(scenario, api, path, keep, &mut reference).await;
        verdicts.push(verdict.unwrap_or_else(|error| Verdict::NotRun {
            cause: format!("{error:#}"),
        }));
    }
    Row {
        scenario: scenario.name.clone(),
        api,
        verdicts,
    }
}

/// What `agent` does becomes the reference.
async fn try_path(
    scenario: &Scenario,
    api: Api,
    path: &Path,
    keep: Option<&std::path::Path>,
    reference: &mut Option<Value>,
) -> Result<Verdict> {
    let rules = match path {
        Path::Agent => {
            let played = play::play(scenario, api, path, keep).await?;
            return Ok(scenario.check(reference.insert(played.side)).into());
        }
        Path::Shim => Vec::new(),
        Path::Pi { version, command } => {
            let advice = format!("`{command} --version` fails; pass --pi COMMAND or --no-pi");
            allowed::rules(Scope::Pi(version.as_ref().context(advice)?))
        }
    };
    let reference = reference.clone();
    let reference = reference.context("agent gave nothing to compare with")?;
    let played = play::play(scenario, api, path, keep).await?;
    let judgement = allowed::judge(reference, played.side, rules);
    Ok(match played.contradiction {
        Some(diff) if judgement.difference.is_none() => Verdict::Differs { diff },
        _ => judgement.into(),
    })
}
