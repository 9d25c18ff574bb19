//! Resolves flags, front matter, the environment and `models.yaml` into plain settings, once.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::flags::Flags;
use super::printer::Style;
use super::script::{FrontMatter, Names, Script};
use super::sources::{DEFAULT, FLAG, SCRIPT, Sources};
use super::{model_choice, system_prompt};
use crate::common::files;
use crate::common::secrets::Secrets;
use crate::program::parse_duration;
use crate::provider::Model;
use crate::provider::entries::Entries;
use crate::tools::{self, Tool};
use crate::trace::{Limits, Section};

const MAX_ITERATIONS: u64 = 200;

pub struct Settings {
    /// The prompt of a one-shot run, before piped input.
    pub task: Option<String>,
    pub model: Model,
    pub secrets: Secrets,
    pub cwd: PathBuf,
    pub tools: Vec<&'static Tool>,
    pub system_prompt: Vec<Section>,
    pub limits: Limits,
    pub timeout: Option<Duration>,
    pub bash_timeout: Option<Duration>,
    pub run_id: String,
    pub trace: Option<PathBuf>,
    pub style: Style,
    pub sources: Sources,
}

impl Settings {
    pub fn resolve(flags: &Flags) -> Result<Self> {
        let cwd = files::working_dir()?;
        let script = flags
            .task
            .as_ref()
            .map(|task| Script::load(task, &flags.args))
            .transpose()?
            .unwrap_or_default();
        let (front, mut sources) = (&script.front, Sources::default());
        let entries = Entries::load()?;
        let model = model_choice::resolve(flags, front, &entries, &mut sources)?;
        let secrets = model_choice::secrets(&entries, &flags.keep_env);
        let limits = limits(flags, front, &model, &mut sources)?;
        let front_timeout =
            front.timeout.as_deref().map(parse_duration).transpose().map_err(anyhow::Error::msg)?;
        let seconds = |timeout: Option<Duration>| timeout.map(|timeout| timeout.as_secs_f64());
        let timeout = sources
            .pick("timeout", [(FLAG, seconds(flags.timeout)), (SCRIPT, seconds(front_timeout))]);

        let default_tools = Some(tools::DEFAULT.join(","));
        let names = sources.pick(
            "tools",
            [
                (FLAG, flags.tools.clone()),
                (SCRIPT, front.tools.as_ref().map(Names::joined)),
                (DEFAULT, default_tools),
            ],
        );
        let tools = tools_named(&names.unwrap_or_default())?;
        let mut system_prompt = system_prompt::assemble(flags, &script, &cwd, &tools)?;
        for section in &mut system_prompt {
            section.text = secrets.mask(&section.text).into();
            sources.note(
                &section.name,
                crate::common::text::count(section.text.len() as u64, "byte"),
                &section.source,
            );
        }

        let run_id = flags.run_id.clone().unwrap_or_else(files::new_run_id);
        let trace = match &flags.trace {
            _ if flags.no_trace => None,
            Some(path) => Some(path.clone()),
            None => Some(files::run_dir(&run_id)?.join(files::TRACE)),
        };
        let chosen = flags.no_trace || flags.trace.is_some() || flags.run_id.is_some();
        sources.pick(
            "trace",
            [(
                if chosen { FLAG } else { DEFAULT },
                trace.as_ref().map(|path| path.to_string_lossy()),
            )],
        );
        Ok(Self {
            task: flags.task.is_some().then_some(script.prompt),
            timeout: timeout.filter(|seconds| *seconds > 0.0).map(Duration::from_secs_f64),
            bash_timeout: Some(flags.bash_timeout).filter(|timeout| !timeout.is_zero()),
            style: style(flags),
            model,
            secrets,
            cwd,
            tools,
            system_prompt,
            limits,
            run_id,
            trace,
            sources,
        })
    }
}

fn limits(
    flags: &Flags,
    front: &FrontMatter,
    model: &Model,
    sources: &mut Sources,
) -> Result<Limits> {
    let iterations =
        [(FLAG, flags.max_iter), (SCRIPT, front.max_iterations), (DEFAULT, Some(MAX_ITERATIONS))];
    let max_iterations = sources.pick("max_iterations", iterations).filter(|most| *most > 0);
    let max_cost_cents =
        sources.pick("max_cost_cents", [(FLAG, flags.max_cost), (SCRIPT, front.max_cost_cents)]);
    if let Some(cents) = max_cost_cents {
        ensure!(
            cents.is_finite() && cents > 0.0,
            "the cost budget must be a number of cents above 0"
        );
        let unpriced = || {
            format!(
                "a cost budget needs a price, and that of {} is unknown; give its input and output in models.yaml",
                model.id
            )
        };
        model.tiers.first().with_context(unpriced)?;
    }
    Ok(Limits {
        max_iterations,
        max_cost_cents,
        context_window: model.window,
        max_output: model.max_output,
        auto_compact: !flags.no_auto_compact,
        retries: flags.retries,
        retry_delay_ms: flags.retry_delay.as_millis() as u64,
    })
}

fn tools_named(names: &str) -> Result<Vec<&'static Tool>> {
    if names == "all" {
        return Ok(tools::ALL.into());
    }
    let names = names.split([',', ' ']).filter(|name| !["", "none"].contains(name));
    let wanted = names.map(|name| Ok(tools::named(name)?.name)).collect::<Result<Vec<_>>>()?;
    Ok(tools::ALL.into_iter().filter(|tool| wanted.contains(&tool.name)).collect())
}

fn style(flags: &Flags) -> Style {
    let terminal = std::io::stdout().is_terminal();
    if flags.json || !(flags.text || terminal || flags.task.is_some()) {
        Style::Events { deltas: flags.deltas }
    } else if terminal || flags.deltas {
        Style::Streamed
    } else {
        Style::Answers
    }
}
