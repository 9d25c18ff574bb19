//! What a one-shot run is asked to do: a Markdown script, or a literal prompt.

use std::path::Path;

use anyhow::{Result, bail};

use super::flags::Flags;
use crate::common::document::Document;
use crate::common::files;
use crate::program::is_flag;
use crate::settings::{self, FileKind, Given, Settings, looks_like_path};

#[derive(Default)]
pub struct Task {
    /// Before piped input is added.
    pub prompt: String,
    pub settings: Given,
}

impl Task {
    /// `None` in stdin mode.
    pub fn from_flags(flags: &Flags) -> Result<Option<Self>> {
        let Some(given) = &flags.task else {
            return Ok(None);
        };
        let path = Path::new(given);
        let is_script = path.exists() && !path.is_dir();
        if !is_script && looks_like_path(given) {
            bail!("{given}: no such script. To send it as a prompt, pipe it to `agent --text`");
        }
        // A script may have options of its own. One of ours may be a limit, and must not be lost.
        let is_misplaced = |arg: &&String| Flags::is_ours(arg) || (!is_script && is_flag(arg));
        if let Some(flag) = flags.args.iter().find(is_misplaced) {
            bail!(
                "unexpected argument {flag}: options go before the first ARG, and `agent --help` \
                 lists them. To add it to the prompt, put it after --"
            );
        }

        let mut task = if is_script {
            Self::read_script(path)?
        } else {
            Self {
                prompt: given.clone(),
                ..Self::default()
            }
        };
        let args = [&flags.args[..], &flags.literal_args].concat();
        if !args.is_empty() {
            task.prompt = format!("{}\n\n{}", task.prompt, args.join(" "));
        }
        Ok(Some(task))
    }

    fn read_script(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        // A script is often run through a link on PATH, and its paths start from where it really is.
        let real_path = path.canonicalize().unwrap_or(path.into());
        let settings = settings::read_front_matter(&document, FileKind::Script)?
            .with_paths_from::<Settings>(files::parent(&real_path));
        Ok(Self {
            prompt: document.body.trim().into(),
            settings,
        })
    }
}
