//! Assembles the system prompt, section by section.
//!
//! Nothing here varies by itself, as a date would: any change voids the provider's cache.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::flags::Flags;
use super::script::{Script, looks_like_path};
use super::skills;
use crate::common::{files, text};
use crate::tools::Tool;
use crate::trace::Section;

pub const BUILT_IN: &str = "built in";
const INSTRUCTIONS: &str = "\
You are an agent that works on the user's machine, often with nobody watching. Carry the task \
through to its end with the tools that you have. Look before you change anything, keep each change \
to what the task needs, and check your work. Finish with a short answer that says what you did and \
what is left.";

pub(super) fn assemble(
    flags: &Flags,
    script: &Script,
    cwd: &Path,
    tools: &[&Tool],
) -> Result<Vec<Section>> {
    let mut sections = vec![match (&flags.system_prompt, &script.front.system_prompt) {
        (Some(given), _) => text_or_file("instructions", given, cwd, "--system-prompt")?,
        (None, Some(given)) => text_or_file("instructions", given, &script.folder, "front matter")?,
        (None, None) => section("instructions", BUILT_IN, INSTRUCTIONS),
    }];
    for given in &flags.append_system_prompt {
        sections.push(text_or_file("appended", given, cwd, "--append-system-prompt")?);
    }

    let mut outermost_first: Vec<&Path> = cwd.ancestors().collect();
    outermost_first.reverse();
    let config = files::config_dir();
    if !flags.no_context_files {
        for path in config.as_deref().into_iter().chain(outermost_first).filter_map(context_file) {
            let (source, content) = (path.display().to_string(), text::read_authored(&path)?);
            sections.push(section(
                "context",
                &source,
                &format!("# Instructions from {source}\n\n{}", content.trim()),
            ));
        }
    }

    let mut places = flags.skill.iter().map(|path| cwd.join(path)).collect::<Vec<_>>();
    if let Some(missing) = places.iter().find(|path| !path.exists()) {
        bail!("{}: no such skill", missing.display());
    }
    if !flags.no_skills {
        places.extend(skills::usual_places(cwd).chain(config.map(|config| config.join("skills"))));
    }
    let skills = skills::discover(&places);
    let offered: Vec<_> = skills.iter().filter(|skill| !skill.hidden).collect();
    if !offered.is_empty() && tools.iter().any(|tool| ["read", "bash"].contains(&tool.name)) {
        let mut index = "# Skills\n\nWhen a task fits one of these, read its file first. Paths in a skill start from its folder.\n".to_owned();
        index.extend(offered.iter().map(|skill| {
            format!("\n- {} ({}): {}", skill.name, skill.path.display(), skill.description)
        }));
        let sources: Vec<_> = offered.iter().map(|skill| skill.path.to_string_lossy()).collect();
        sections.push(section("skills", &sources.join(", "), &index));
    }
    sections.push(section("environment", BUILT_IN, &format!("Working folder: {}", cwd.display())));
    sections.retain(|section| !section.text.is_empty());
    Ok(sections)
}

/// The one context file of a folder.
pub fn context_file(folder: &Path) -> Option<PathBuf> {
    let names = [
        "AGENTS.override.md",
        "AGENTS.md",
        "AGENTS.MD",
        "agents.md",
        "Agents.md",
        "CLAUDE.md",
        "CLAUDE.MD",
        "claude.md",
    ];
    names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn section(name: &str, source: &str, text: &str) -> Section {
    Section { name: name.into(), source: source.into(), text: text.trim().into() }
}

fn text_or_file(name: &str, given: &str, folder: &Path, source: &str) -> Result<Section> {
    let path = folder.join(files::expand_home(given));
    if path.is_file() || looks_like_path(given) {
        Ok(section(name, &path.display().to_string(), &text::read_authored(&path)?))
    } else {
        Ok(section(name, source, given))
    }
}
