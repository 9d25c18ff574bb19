//! The files through which the agent gets its settings. They have no name, and hold keys only in
//! memory. The agent reads them again before a turn, so a change ends no background job.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::common::{json, text};
use crate::provider::entries::Entries;
use crate::settings::Given;
use crate::sys::memory::{self, path_of};

pub struct SettingsFiles {
    settings: File,
    models: File,
    /// The agent notices only a change of the settings file, so each version of it differs.
    revision: u64,
}

impl SettingsFiles {
    pub fn new() -> Result<Self> {
        Ok(Self {
            settings: memory::file("settings")?,
            models: memory::file("models")?,
            revision: 0,
        })
    }

    pub fn path(&self) -> PathBuf {
        path_of(&self.settings)
    }

    /// The agent must have no prompt on its way.
    pub fn write(&mut self, settings: Given, thinking: &str, models: &Entries) -> Result<()> {
        self.revision += 1;
        let mut fields = settings.into_fields();
        fields.insert("thinking".into(), thinking.into());
        fields.insert("models_file".into(), json!(path_of(&self.models)));
        let front_matter = text::decode(json::line(&fields));
        let document = format!("---\n# revision {}\n{front_matter}---\n", self.revision);
        overwrite(&self.settings, document.as_bytes())?;
        overwrite(&self.models, &json::line(models))
    }
}

pub fn overwrite(file: &File, content: &[u8]) -> Result<()> {
    file.set_len(0)?;
    Ok(file.write_all_at(content, 0)?)
}
