//! pi's tools, context files, skills and prompt templates, and the flags that give them to `agent`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::setup::Setup;
use crate::agentd::store::folder::names_in;
use crate::common::document::Document;
use crate::common::json::{items, string};
use crate::common::scalar;
use crate::common::{files, text};
use crate::runner::context_files;
use crate::runner::skills::{self, Skill};
use crate::settings::{Given, Settings};
use crate::sys::stdio::note;
use crate::tools;

/// The settings that make `agent` behave as pi would here, but for the model.
pub fn agent_settings(setup: &Setup) -> Result<Given> {
    // These are passed on as they are written, so that the settings' own checks apply.
    let or_usual = |pointer: &str, usual: u64| match setup.setting(pointer) {
        Value::Null => json!(usual),
        given => given.clone(),
    };
    let is_retrying = *setup.setting("/retry/enabled") != false;
    let retries = if is_retrying {
        or_usual("/retry/maxRetries", 3)
    } else {
        json!(0)
    };
    let delay = scalar::as_typed(&or_usual("/retry/baseDelayMs", 2000)).unwrap_or_default();
    let shown = |path: PathBuf| path.display().to_string();
    let nearest = |name: &str| {
        setup
            .scopes
            .iter()
            .map(|(folder, _)| folder.join(name))
            .find(|path| path.is_file())
            .map(shown)
    };
    let instructions = setup
        .flags
        .system_prompt
        .clone()
        .or_else(|| nearest("SYSTEM.md"));
    let usual = nearest("APPEND_SYSTEM.md").filter(|_| setup.flags.append_system_prompt.is_empty());
    let context = context_files::in_folder(&setup.agent_dir)
        .filter(|_| !setup.flags.no_context_files)
        .map(shown);
    let appended = setup
        .flags
        .append_system_prompt
        .iter()
        .cloned()
        .chain(usual)
        .chain(context);
    let settings = json!({
        "max_iterations": 0,
        "bash_timeout": 0,
        "context_budget": 0,
        "sandbox": "off",
        "retries": retries,
        "retry_delay": format!("{delay}ms"),
        "tools": tool_names(setup)?,
        "find_skills": false,
        "skills": skill_places(setup).into_iter().map(shown).collect::<Vec<_>>(),
        "auto_compact": *setup.setting("/compaction/enabled") != false,
        "context_files": !setup.flags.no_context_files,
        "system_prompt": instructions,
        "append_system_prompt": appended.collect::<Vec<_>>(),
    });
    Given::from_json::<Settings>(&serde_json::from_value(settings)?)
}

const DEFAULT_TOOLS: [&str; 4] = ["read", "bash", "edit", "write"];

fn tool_names(setup: &Setup) -> Result<String> {
    let matching = |pattern: &str| -> Result<Vec<&'static str>> {
        let glob = globset::Glob::new(pattern.trim())?.compile_matcher();
        Ok(tools::all_names()
            .into_iter()
            .filter(|name| glob.is_match(name))
            .collect())
    };
    let from_settings: Vec<String> = items(setup.setting("/defaultTools"))
        .map(|name| string(name).into())
        .collect();
    let asked = setup.flags.tools.as_ref().unwrap_or(&from_settings);
    let adjusts = asked.iter().all(|name| name.starts_with(['+', '-']));
    let mut names = if adjusts && !setup.flags.no_tools {
        DEFAULT_TOOLS.to_vec()
    } else {
        Vec::new()
    };
    for name in asked
        .iter()
        .filter(|name| !name.is_empty() && (setup.flags.tools.is_some() || !setup.flags.no_tools))
    {
        let found = matching(name.trim_start_matches(['+', '-']))?;
        ensure!(
            !found.is_empty() || name.starts_with('-'),
            "the tool {name} is not one that we have"
        );
        if name.starts_with('-') {
            names.retain(|name| !found.contains(name))
        } else {
            names.extend(found)
        }
    }
    for pattern in &setup.flags.exclude_tools {
        let found = matching(pattern)?;
        names.retain(|name| !found.contains(name));
    }
    Ok(if names.is_empty() {
        "none".into()
    } else {
        names.join(",")
    })
}

/// Where things of one `kind` are: at the flags' paths, and unless `off`, where pi looks.
fn places(setup: &Setup, kind: &str, from_flags: &[String], off: bool) -> Vec<PathBuf> {
    let usual = setup
        .scopes
        .iter()
        .filter(|_| !off)
        .flat_map(|(folder, settings)| {
            items(&settings[kind])
                .map(string)
                .chain([kind])
                .map(|path| folder.join(files::expand_home(path)))
        });
    from_flags
        .iter()
        .map(|path| setup.cwd.join(files::expand_home(path)))
        .chain(usual)
        .collect()
}

fn skill_places(setup: &Setup) -> Vec<PathBuf> {
    let mut places = places(setup, "skills", &setup.flags.skill, setup.flags.no_skills);
    let is_users =
        |place: &PathBuf| files::home().is_some_and(|home| *place == home.join(".agents/skills"));
    places.extend(
        skills::usual_places(&setup.cwd)
            .filter(|place| place.ends_with(".agents/skills"))
            .filter(|place| !setup.flags.no_skills && (setup.trusts_project() || is_users(place))),
    );
    places.retain(|place| place.exists());
    places.dedup();
    places
}

struct Template {
    name: String,
    description: String,
    document: Document,
}

/// What a prompt can call on with a slash.
pub struct Commands {
    templates: Vec<Template>,
    skills: Vec<Skill>,
}

impl Commands {
    pub fn discover(setup: &Setup) -> Self {
        let places = places(
            setup,
            "prompts",
            &setup.flags.prompt_template,
            setup.flags.no_prompt_templates,
        );
        let paths = places.iter().flat_map(|place| {
            names_in(place)
                .into_iter()
                .map(|name| place.join(name))
                .chain([place.clone()])
        });
        let read = |path: PathBuf| -> Result<Template> {
            let document = Document::read(&path)?;
            let front: serde_json::Map<String, Value> = document.front_matter()?;
            let first_line =
                || text::head(document.body.trim().lines().next().unwrap_or_default(), 60);
            let description = front
                .get("description")
                .and_then(Value::as_str)
                .unwrap_or_else(first_line)
                .into();
            Ok(Template {
                name: path
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                description,
                document,
            })
        };
        let templates = paths
            .filter(|path| path.extension().is_some_and(|end| end == "md") && path.is_file())
            .map(read);
        let templates = templates.filter_map(|read| {
            read.inspect_err(|error| note(format_args!("pi-shim: skipping a template: {error:#}")))
                .ok()
        });
        Self {
            templates: templates.collect(),
            skills: skills::discover(&skill_places(setup)),
        }
    }

    pub fn list(&self, setup: &Setup) -> Vec<Value> {
        let command = |name: String, description: &str, source: &str, path: &PathBuf| {
            let in_project = path.starts_with(&setup.cwd) && !path.starts_with(&setup.agent_dir);
            let (scope, base) = if in_project {
                ("project", setup.cwd.join(".pi"))
            } else {
                ("user", setup.agent_dir.clone())
            };
            let info = json!({"path": path.to_string_lossy(), "source": "auto", "scope": scope, "origin": "top-level", "baseDir": base.to_string_lossy()});
            json!({"name": name, "description": description, "source": source, "sourceInfo": info})
        };
        let templates = self.templates.iter().map(|template| {
            command(
                template.name.clone(),
                &template.description,
                "prompt",
                &template.document.path,
            )
        });
        templates
            .chain(self.skills.iter().map(|skill| {
                command(
                    format!("skill:{}", skill.name),
                    &skill.description,
                    "skill",
                    &skill.path,
                )
            }))
            .collect()
    }

    /// `None` for a prompt that calls on nothing.
    pub fn expand(&self, prompt: &str) -> Option<String> {
        let call = prompt.strip_prefix('/')?;
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        let Some(skill) = name.strip_prefix("skill:") else {
            let template = self
                .templates
                .iter()
                .find(|template| template.name == name)?;
            let words = shlex::split(arguments).filter(|_| !arguments.contains(['#', '\\']));
            return Some(substitute(
                template.document.body.trim(),
                &words.unwrap_or_else(|| arguments.split_whitespace().map(String::from).collect()),
            ));
        };
        let Skill { name, path, .. } = self.skills.iter().find(|known| known.name == skill)?;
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
