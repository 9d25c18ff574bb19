//! What a prompt can call on with a slash: prompt templates and skills.

use anyhow::Result;
use serde_json::{Value, json};

use super::discovery::{self, Found};
use super::instructions;
use super::scan::Kind;
use super::setup::Setup;
use crate::common::document::Document;
use crate::common::{files, text};
use crate::runner::skills::{self, Skill};
use crate::sys::stdio::note;

/// How much of a template's first line stands for a missing description.
const SHOWN_BYTES: usize = 60;

struct Template {
    name: String,
    description: String,
    body: String,
}

impl Template {
    fn read(found: &Found) -> Result<Self> {
        let document = Document::read(&found.path)?;
        let front: serde_json::Map<String, Value> = document.front_matter()?;
        let body = document.body.trim();
        let first_line = text::head(body.lines().next().unwrap_or_default(), SHOWN_BYTES);
        let description = front.get("description").and_then(Value::as_str);
        let name = found.path.file_stem().unwrap_or_default();
        Ok(Self {
            name: name.to_string_lossy().into(),
            description: description.unwrap_or(first_line).into(),
            body: body.into(),
        })
    }
}

pub struct Commands {
    templates: Vec<(Template, Found)>,
    skills: Vec<(Skill, Found)>,
}

impl Commands {
    pub fn discover(setup: &Setup) -> Self {
        let mut templates = Vec::new();
        for found in discovery::enabled(setup, Kind::Prompts) {
            match Template::read(&found) {
                Ok(template) => templates.push((template, found)),
                Err(error) => note(format_args!("pi-shim: skipping a template: {error:#}")),
            }
        }
        let mut skills: Vec<(Skill, Found)> = Vec::new();
        for found in instructions::skills_of(setup) {
            // `agent` reports one that is broken.
            if let Ok(skill) = skills::read(&found.path)
                && skills.iter().all(|(known, _)| known.name != skill.name)
            {
                skills.push((skill, found));
            }
        }
        Self { templates, skills }
    }

    pub fn list(&self) -> Vec<Value> {
        let command = |name: &str, description: &str, source: &str, found: &Found| {
            let info = found.describe();
            json!({"name": name, "description": description, "source": source, "sourceInfo": info})
        };
        let mut commands = Vec::new();
        for (template, found) in &self.templates {
            commands.push(command(
                &template.name,
                &template.description,
                "prompt",
                found,
            ));
        }
        for (skill, found) in &self.skills {
            let name = format!("skill:{}", skill.name);
            commands.push(command(&name, &skill.description, "skill", found));
        }
        commands
    }

    /// `None` for a prompt that calls on nothing.
    pub fn expand(&self, prompt: &str) -> Option<String> {
        let call = prompt.strip_prefix('/')?;
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        let Some(skill) = name.strip_prefix("skill:") else {
            let (template, _) = self
                .templates
                .iter()
                .find(|(template, _)| template.name == name)?;
            let words = shlex::split(arguments).filter(|_| !arguments.contains(['#', '\\']));
            return Some(substitute(
                &template.body,
                &words.unwrap_or_else(|| arguments.split_whitespace().map(String::from).collect()),
            ));
        };
        let (Skill { name, path, .. }, _) =
            self.skills.iter().find(|(known, _)| known.name == skill)?;
        let location = path.display();
        let folder = files::parent(path).display();
        let body = Document::read(path).ok()?.body;
        let block = format!(
            "<skill name=\"{name}\" location=\"{location}\">\nReferences are relative to {folder}.\n\n{}\n</skill>",
            body.trim()
        );
        Some(format!("{block}\n\n{}", arguments.trim()).trim_end().into())
    }
}

/// Fills in `$1`, `$@`, `$ARGUMENTS`, `${1:-default}` and `${@:FROM:COUNT}`, in one pass.
fn substitute(template: &str, words: &[String]) -> String {
    let value = |name: &str| match name {
        "@" | "ARGUMENTS" => Some(words.join(" ")),
        _ => name.parse::<usize>().ok().map(|number| {
            words
                .get(number.wrapping_sub(1))
                .cloned()
                .unwrap_or_default()
        }),
    };
    let braced = |inner: &str| {
        if let Some((name, default)) = inner.split_once(":-") {
            return value(name).map(|found| {
                if found.is_empty() {
                    default.into()
                } else {
                    found
                }
            });
        }
        let range = inner.strip_prefix("@:")?;
        let (from, count) = range
            .split_once(':')
            .map_or((range, Some(usize::MAX)), |(from, count)| {
                (from, count.parse().ok())
            });
        Some(
            words
                .iter()
                .skip(from.parse::<usize>().ok()?.saturating_sub(1))
                .take(count?)
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    let mut pieces = template.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let word = ["@", "ARGUMENTS"]
            .iter()
            .find(|word| piece.starts_with(**word))
            .map(|word| word.len());
        let (name, rest) =
            piece.split_at(word.unwrap_or(piece.bytes().take_while(u8::is_ascii_digit).count()));
        let in_braces = piece
            .strip_prefix('{')
            .and_then(|inner| inner.split_once('}'))
            .and_then(|(inner, rest)| Some((braced(inner)?, rest)));
        let (text, rest) = in_braces
            .or_else(|| Some((value(name)?, rest)))
            .unwrap_or(("$".into(), piece));
        filled.extend([&text, rest]);
    }
    filled
}
