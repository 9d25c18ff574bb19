//! Chooses each setting from the first source that has it, and remembers which for `--dry-run`.

use std::fmt::Display;

pub const FLAG: &str = "flag";
pub const SCRIPT: &str = "front matter";
pub const ENTRY: &str = "models.yaml";
pub const DEFAULT: &str = "default";

#[derive(Default)]
pub struct Sources(Vec<[String; 3]>);

impl Sources {
    pub fn pick<T: serde::Serialize, const N: usize>(
        &mut self,
        name: &str,
        candidates: [(&str, Option<T>); N],
    ) -> Option<T> {
        let (source, value) =
            candidates.into_iter().find(|(_, value)| value.is_some()).unwrap_or((DEFAULT, None));
        match serde_json::json!(value) {
            serde_json::Value::Null => self.note(name, "none", source),
            serde_json::Value::String(text) => self.note(name, text, source),
            other => self.note(name, other, source),
        }
        value
    }

    pub fn note(&mut self, name: &str, value: impl Display, source: &str) {
        self.0.push([name.into(), value.to_string(), source.into()]);
    }

    pub fn table(&self) -> String {
        crate::common::text::table(&["SETTING", "VALUE", "FROM"], self.0.iter().cloned())
    }
}
