//! Files of hooks, in the shape that Claude Code and Codex share.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use serde::Deserialize;
use serde_json::Value;
use serde_with::{As, Map, Same};

use crate::common::scalar::some_parsed;
use crate::common::{document, json};
use crate::sys::stdio::note;
use crate::tools::is_named_by;

const USUAL_TIMEOUT_SECONDS: f64 = 60.0;
/// Other runners have these, and none of them can stop a call.
const UNUSED_EVENTS: [&str; 10] = [
    "Notification",
    "PermissionRequest",
    "PostToolUseFailure",
    "PreCompact",
    "PostCompact",
    "SubagentStart",
    "SubagentStop",
    "SessionEnd",
    "Interrupt",
    "Setup",
];

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Moment {
    SessionStart,
    UserPromptSubmit,
    BeforeModel,
    PreToolUse,
    AfterApproval,
    PostToolUse,
    Stop,
}

const MOMENTS: [Moment; 7] = [
    Moment::SessionStart,
    Moment::UserPromptSubmit,
    Moment::BeforeModel,
    Moment::PreToolUse,
    Moment::AfterApproval,
    Moment::PostToolUse,
    Moment::Stop,
];

impl Moment {
    /// Whether its hooks decide about a call that has yet to run.
    pub fn is_gate(self) -> bool {
        matches!(self, Self::PreToolUse | Self::AfterApproval)
    }
}

pub struct Hook {
    pub moment: Moment,
    matcher: Option<RegexMatcher>,
    /// The matcher as a list of names, each of which covers what it would in `--ask`.
    listed: Vec<String>,
    pub handler: Handler,
    pub limit: Duration,
}

pub enum Handler {
    Command(String),
    Http(reqwest::Url),
}

impl std::fmt::Display for Handler {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Command(script) => write!(out, "`{script}`"),
            // The rest of a URL may hold a key.
            Self::Http(url) => write!(out, "at {}", url.origin().ascii_serialization()),
        }
    }
}

impl Hook {
    /// With no names, as for a prompt, every hook matches.
    pub fn matches(&self, names: &[&str]) -> bool {
        let Some(matcher) = self.matcher.as_ref().filter(|_| !names.is_empty()) else {
            return true;
        };
        names.iter().any(|name| {
            let is_listed = self.listed.iter().any(|one| is_named_by(name, one));
            is_listed || matcher.is_match(name.as_bytes()).unwrap_or(true)
        })
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct File {
    /// An event may be there twice, as after pasting a second snippet.
    #[serde(with = "As::<Map<Same, Same>>")]
    hooks: Vec<(String, Vec<Group>)>,
    #[serde(default)]
    permissions: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Written {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    url: Option<String>,
    headers: Option<Value>,
    #[serde(default, deserialize_with = "some_parsed")]
    timeout: Option<f64>,
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Hook>> {
    let place = || path.display().to_string();
    let file: File = document::parse_json(text, path)?;
    if !file.permissions.is_null() {
        note(format_args!(
            "agent: {}: permissions are not read; use ask, or a hook",
            place()
        ));
    }
    let mut hooks = Vec::new();
    for (name, groups) in file.hooks {
        let Some(moment) = moment_named(&name).with_context(place)? else {
            note(format_args!("agent: {}: {name} hooks are not run", place()));
            continue;
        };
        for Group {
            matcher,
            hooks: handlers,
        } in groups
        {
            for handler in handlers {
                let hook = hook_of(moment, matcher.as_deref(), handler);
                hooks.push(hook.with_context(|| format!("{}: {name}", place()))?);
            }
        }
    }
    Ok(hooks)
}

/// A slip in the name of a gate must not leave it open.
fn moment_named(name: &str) -> Result<Option<Moment>> {
    let known = MOMENTS
        .into_iter()
        .find(|moment| json::name(moment).eq_ignore_ascii_case(name));
    if known.is_none()
        && !UNUSED_EVENTS
            .iter()
            .any(|unused| unused.eq_ignore_ascii_case(name))
    {
        bail!(
            "unknown event {name:?}; use one of {}",
            MOMENTS.map(|one| json::name(&one)).join(", ")
        );
    }
    Ok(known)
}

fn handler_of(written: Written) -> Result<Handler> {
    match &*written.kind.unwrap_or("command".into()).to_lowercase() {
        "command" => Ok(Handler::Command(
            written.command.context("a hook has no command")?,
        )),
        "http" => {
            ensure!(
                written.headers.is_none(),
                "an http hook cannot have headers; use a command with curl"
            );
            let url = written.url.context("a hook has no url")?;
            Ok(Handler::Http(url.parse().context("a hook's url")?))
        }
        kind => bail!("only hooks of the types command and http can run, and not {kind}"),
    }
}

fn hook_of(moment: Moment, pattern: Option<&str>, written: Written) -> Result<Hook> {
    let pattern = pattern
        .map(str::trim)
        .filter(|pattern| !["", "*"].contains(pattern));
    let words = pattern.unwrap_or_default().split([',', '|']);
    let listed: Vec<String> = words.map(|word| word.trim().into()).collect();
    if let Some(rule) = listed.iter().find(|word| is_permission_rule(word)) {
        bail!(
            "the matcher {rule} would never match: it is tried on a tool's name, and not on its arguments"
        );
    }
    for word in &listed {
        if let Some(meant) = super::dialect::name_with_slip(word) {
            bail!("the matcher {word} would never match; is {meant} meant?");
        }
    }
    let matcher = pattern.map(|pattern| {
        // Plain names match whole, so that Edit is not also NotebookEdit.
        let is_plain = pattern
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c));
        let whole = format!("^({})$", pattern.replace(',', "|").replace(' ', ""));
        RegexMatcherBuilder::new()
            .case_insensitive(true)
            .build(if is_plain { &whole } else { pattern })
    });
    Ok(Hook {
        moment,
        matcher: matcher.transpose()?,
        listed,
        limit: Duration::try_from_secs_f64(written.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS))?,
        handler: handler_of(written)?,
    })
}

/// Such as `Bash(git push:*)`.
fn is_permission_rule(word: &str) -> bool {
    word.split_once('(').is_some_and(|(name, rest)| {
        super::dialect::is_usual_name(name) && !rest.starts_with('?') && rest.ends_with(')')
    })
}
