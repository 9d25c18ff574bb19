//! The tools. Each implements [`Tool`], and every call goes through the one [`pipeline`].
//!
//! A tool's failure is data for the model, and never an error of the runner.

mod arguments;
mod bash;
mod context;
mod diff;
mod edit;
mod find;
mod grep;
mod ls;
mod output;
pub mod pipeline;
mod read;
mod search_history;
pub mod shell;
mod versions;
mod walk;
mod write;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::common::text;
use crate::trace::ToolSpec;
use context::Context;
use output::ToolOutcome;

trait Tool: 'static {
    /// This type gives the model its schema, with the doc comment of each field.
    type Arguments: DeserializeOwned + JsonSchema;
    const NAME: &str;
    const DESCRIPTION: &str;
    const EFFECT: Effect;

    /// Mends a mistake that models often make with this tool, before the arguments are checked.
    fn repair(_arguments: &mut Value) {}

    async fn run(arguments: Self::Arguments, context: Context) -> ToolOutcome;
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// It may run beside others of its kind, and may be abandoned on a cancel.
    ReadsOnly,
    /// It runs alone, and is seen through to its end, so that its result tells the truth.
    MayChange,
}

/// A call whose arguments have passed the check.
type ValidCall = Box<dyn FnOnce(Context) -> LocalBoxFuture<'static, ToolOutcome>>;

/// A tool as the model is offered it, whatever the type of its arguments.
pub struct OfferedTool {
    pub spec: ToolSpec,
    effect: Effect,
    validate: fn(&ToolSpec, &Value) -> Result<ValidCall, String>,
}

fn offer<T: Tool>() -> OfferedTool {
    OfferedTool {
        spec: ToolSpec {
            name: T::NAME.into(),
            description: T::DESCRIPTION.into(),
            parameters: arguments::schema_of::<T::Arguments>(),
        },
        effect: T::EFFECT,
        validate: |spec, given| {
            let arguments = arguments::decode(spec, given, T::repair)?;
            Ok(Box::new(|context| T::run(arguments, context).boxed_local()))
        },
    }
}

struct BuiltIn {
    name: &'static str,
    /// Its name in older scripts.
    alias: Option<&'static str>,
    offer: fn() -> OfferedTool,
}

const fn built_in<T: Tool>(alias: Option<&'static str>) -> BuiltIn {
    BuiltIn { name: T::NAME, alias, offer: offer::<T> }
}

const BUILT_IN: [BuiltIn; 7] = [
    built_in::<read::Read>(Some("read_file")),
    built_in::<bash::Bash>(Some("run_bash")),
    built_in::<edit::Edit>(Some("edit_file")),
    built_in::<write::Write>(Some("write_file")),
    built_in::<grep::Grep>(Some("search_codebase")),
    built_in::<find::Find>(None),
    built_in::<ls::Ls>(None),
];

impl BuiltIn {
    fn answers_to(&self, name: &str) -> bool {
        let mut names = [self.name, "all"].into_iter().chain(self.alias);
        names.any(|known| known.eq_ignore_ascii_case(name))
    }
}

pub fn all_names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|tool| tool.name).collect()
}

/// The named tools, in one order whatever that of the names, so that the provider's cache holds.
pub fn select(names: &[String]) -> Result<Vec<OfferedTool>> {
    for name in names {
        if !BUILT_IN.iter().any(|tool| tool.answers_to(name)) {
            bail!("unknown tool {name:?}; the tools are {}", all_names().join(", "));
        }
    }
    let wanted = BUILT_IN.iter().filter(|tool| names.iter().any(|name| tool.answers_to(name)));
    Ok(wanted.map(|tool| (tool.offer)()).collect())
}

/// A call in a few words, for people.
pub fn gist(arguments: &Value) -> String {
    let main = ["command", "pattern", "path"].iter().find_map(|name| arguments[name].as_str());
    text::preview(&main.map_or_else(|| arguments.to_string(), str::to_owned), 160)
}
