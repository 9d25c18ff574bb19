//! The tools. Each implements [`Tool`], and every call goes through the one [`pipeline`].
//!
//! A tool's failure is data for the model, and never an error of the runner.

mod arguments;
pub mod ask;
mod bash;
mod context;
mod diff;
mod edit;
mod find;
mod grep;
pub mod hooks;
pub mod images;
mod ls;
pub mod mcp;
pub mod output;
pub mod pipeline;
mod read;
pub mod sandbox;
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
pub use context::Context;
pub use output::ToolOutcome;

/// The runner supplies this tool, since it is made of runners.
pub const DELEGATE: &str = "delegate";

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
    /// The same, but it may run beside others of its kind.
    Delegates,
}

type Running = LocalBoxFuture<'static, ToolOutcome>;

/// A tool as the model is offered it, whatever the type of its arguments.
pub struct OfferedTool {
    pub spec: ToolSpec,
    /// `mcp__SERVER__TOOL` in full, where the name that the model gets may be shortened, or lack the server.
    full_name: Option<String>,
    effect: Effect,
    /// Gives the arguments as the tool will read them, which is also how the gate sees them.
    check: fn(&ToolSpec, &Value) -> Result<Value, String>,
    run: Box<dyn Fn(Value, Context) -> Running>,
}

impl OfferedTool {
    /// All by which `ask` and a hook's matcher know it.
    fn names(&self) -> Vec<&str> {
        let own = [&self.spec.name, hooks::dialect::name(&self.spec.name)];
        own.into_iter().chain(self.full_name.as_deref()).collect()
    }
}

fn spec_for<A: JsonSchema>(name: &str, description: &str) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: description.into(),
        parameters: arguments::schema_of::<A>().into(),
    }
}

fn offer<T: Tool>() -> OfferedTool {
    OfferedTool {
        spec: spec_for::<T::Arguments>(T::NAME, T::DESCRIPTION),
        full_name: None,
        effect: T::EFFECT,
        check: |spec, given| arguments::mended::<T::Arguments>(spec, given, T::repair),
        run: typed(|arguments, context| T::run(arguments, context).boxed_local()),
    }
}

pub fn offer_delegation<A: DeserializeOwned + JsonSchema + 'static>(
    description: &str,
    run: impl Fn(A, Context) -> Running + 'static,
) -> OfferedTool {
    OfferedTool {
        spec: spec_for::<A>(DELEGATE, description),
        full_name: None,
        effect: Effect::Delegates,
        check: |spec, given| arguments::mended::<A>(spec, given, |_| ()),
        run: typed(run),
    }
}

fn typed<A: DeserializeOwned>(
    run: impl Fn(A, Context) -> Running + 'static,
) -> Box<dyn Fn(Value, Context) -> Running> {
    Box::new(
        move |checked, context| match serde_json::from_value(checked) {
            Ok(arguments) => run(arguments, context),
            Err(error) => std::future::ready(Err(error.to_string())).boxed_local(),
        },
    )
}

struct BuiltIn {
    name: &'static str,
    /// Its name in older scripts.
    alias: Option<&'static str>,
    offer: fn() -> OfferedTool,
}

const fn built_in<T: Tool>(alias: Option<&'static str>) -> BuiltIn {
    BuiltIn {
        name: T::NAME,
        alias,
        offer: offer::<T>,
    }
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

/// Whether a name in a setting stands for this tool: its own, an older one, or that of a group.
pub fn is_named_by(tool: &str, name: &str) -> bool {
    let after = |start: &str| {
        let (head, rest) = tool.split_at_checked(start.len())?;
        head.eq_ignore_ascii_case(start).then_some(rest)
    };
    let is_in_group = after(name).is_some_and(|rest| rest.starts_with("__"));
    let is_older_name = BUILT_IN
        .iter()
        .any(|one| one.name == tool && one.answers_to(name));
    let fits_pattern = name
        .strip_suffix('*')
        .is_some_and(|start| after(start).is_some());
    tool.eq_ignore_ascii_case(name)
        || name.eq_ignore_ascii_case("all")
        || is_in_group
        || is_older_name
        || fits_pattern
        || mcp::without_hash(tool) == Some(name)
}

pub fn check_name(name: &str) -> Result<()> {
    let others = [DELEGATE, mcp::ALL];
    let is_known = BUILT_IN.iter().any(|tool| tool.answers_to(name))
        || others.iter().any(|other| other.eq_ignore_ascii_case(name));
    if !is_known {
        bail!(
            "unknown tool {name:?}; the tools are {}",
            [&all_names()[..], &others].concat().join(", ")
        );
    }
    Ok(())
}

/// The named tools of our own, in one order whatever that of the names, so that the provider's cache holds.
pub fn select(names: &[String]) -> Result<Vec<OfferedTool>> {
    names.iter().try_for_each(|name| check_name(name))?;
    let wanted = BUILT_IN
        .iter()
        .filter(|tool| names.iter().any(|name| tool.answers_to(name)));
    Ok(wanted.map(|tool| (tool.offer)()).collect())
}

/// A call in a few words, for people.
pub fn gist(arguments: &Value) -> String {
    let main = ["command", "pattern", "path"]
        .iter()
        .find_map(|name| arguments[name].as_str());
    text::preview(
        &main.map_or_else(|| arguments.to_string(), str::to_owned),
        160,
    )
}
