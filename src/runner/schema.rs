//! `--schema`: the answer must be JSON that fits a JSON Schema.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::common::{json, text};

const MOST_PROBLEMS: usize = 5;
const MOST_PROBLEM_BYTES: usize = 400;

pub struct Schema {
    written: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    pub fn read(path: &Path) -> Result<Self> {
        let written: Value = json::parse_str(&text::read_authored(path)?)
            .with_context(|| path.display().to_string())?;
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .build(&written);
        let validator = validator
            .map_err(|error| anyhow!("{} is no usable JSON Schema: {error}", path.display()))?;
        Ok(Self { written, validator })
    }

    pub fn instructions(&self) -> String {
        format!(
            "Your final answer is read by a program. It must be one JSON value and nothing else, \
             and must fit this JSON Schema:\n{}",
            self.written
        )
    }

    /// The JSON in the answer, or else what is wrong with it.
    pub fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let bare = fenced(answer).unwrap_or(answer).trim();
        let value: Value =
            serde_json::from_str(bare).map_err(|error| format!("it is not JSON: {error}"))?;
        let problems = self
            .validator
            .iter_errors(&value)
            .take(MOST_PROBLEMS)
            .map(|problem| {
                let words = format!("at \"{}\", {problem}", problem.instance_path());
                text::elide(&words, MOST_PROBLEM_BYTES).into_owned()
            });
        let problems: Vec<String> = problems.collect();
        if problems.is_empty() {
            Ok(bare)
        } else {
            Err(problems.join("; "))
        }
    }
}

/// Models wrap JSON in a code block, perhaps after a sentence, however they are asked.
fn fenced(answer: &str) -> Option<&str> {
    let (_, block) = answer.trim_end().strip_suffix("```")?.split_once("```")?;
    Some(block.split_once('\n')?.1)
}
