//! Assembles the system prompt, section by section.
//!
//! Nothing here varies by itself, as a date would: any change voids the provider's cache.

use std::path::Path;

use anyhow::{Result, ensure};

use super::context_files::{self, ContextFile};
use super::skills;
use crate::common::document::Document;
use crate::common::{files, text};
use crate::settings::{Layers, Settings, looks_like_path};
use crate::trace::{Section, ToolSpec};

/// The source of a section that is in our own words.
pub const BUILT_IN: &str = "built in";
/// The names of the sections that hold the settings' own text.
pub const INSTRUCTIONS: &str = "instructions";
pub const APPENDED: &str = "appended";

pub const DEFAULT_INSTRUCTIONS: &str = "\
You are an agent that works on the user's machine, often with nobody watching. Carry the task \
through to its end with the tools that you have. Look before you change anything, keep each change \
to what the task needs, and check your work. Finish with a short answer that says what you did and \
what is left.";
pub const SKILLS_HEADING: &str = "\
# Skills\n\nWhen a task fits one of these, read its file first. \
Paths in a skill start from its folder.\n";

pub(super) fn assemble(
    settings: &Settings,
    layers: &Layers,
    settings_files: &[Document],
    cwd: &Path,
    tools: &[ToolSpec],
) -> Result<Vec<Section>> {
    let mut sections = vec![match &settings.system_prompt {
        Some(given) => text_or_file(INSTRUCTIONS, given, cwd, layers.source_of("system_prompt"))?,
        None => section(INSTRUCTIONS, BUILT_IN, DEFAULT_INSTRUCTIONS),
    }];
    for given in &settings.append_system_prompt {
        sections.push(text_or_file(APPENDED, given, cwd, "append_system_prompt")?);
    }
    for file in settings_files {
        sections.push(section(
            APPENDED,
            &file.path.display().to_string(),
            &file.body,
        ));
    }
    if settings.context_files {
        sections.extend(context_files::read_all(cwd)?.iter().map(context_section));
    }
    let skills = skill_index(settings, cwd)?;
    if tools
        .iter()
        .any(|tool| tool.name == "read" || tool.name == "bash")
    {
        sections.extend(skills);
    }
    sections.push(section(
        "environment",
        BUILT_IN,
        &format!("Working folder: {}", cwd.display()),
    ));
    sections.retain(|section| !section.text.is_empty());
    Ok(sections)
}

fn context_section(file: &ContextFile) -> Section {
    let source = file.path.display().to_string();
    let text = format!("# Instructions from {source}\n\n{}", file.content.trim());
    section("context", &source, &text)
}

fn skill_index(settings: &Settings, cwd: &Path) -> Result<Option<Section>> {
    let mut places = Vec::new();
    for given in &settings.skills {
        let path = cwd.join(files::expand_home(given));
        ensure!(path.exists(), "{}: no such skill", path.display());
        places.push(path);
    }
    if settings.find_skills {
        places.extend(skills::usual_places(cwd));
        places.extend(files::config_dir().map(|config| config.join("skills")));
    }
    let mut index = SKILLS_HEADING.to_owned();
    let mut sources = Vec::new();
    for skill in skills::discover(&places)
        .iter()
        .filter(|skill| !skill.hidden)
    {
        let path = skill.path.display().to_string();
        index += &format!("\n- {} ({path}): {}", skill.name, skill.description);
        sources.push(path);
    }
    Ok((!sources.is_empty()).then(|| section("skills", &sources.join(", "), &index)))
}

fn section(name: &str, source: &str, text: &str) -> Section {
    Section {
        name: name.into(),
        source: source.into(),
        text: text.trim().into(),
    }
}

fn text_or_file(name: &str, given: &str, cwd: &Path, source: &str) -> Result<Section> {
    let path = cwd.join(files::expand_home(given));
    if path.is_file() || looks_like_path(given) {
        Ok(section(
            name,
            &path.display().to_string(),
            &text::read_authored(&path)?,
        ))
    } else {
        Ok(section(name, source, given))
    }
}
