//! The writing end of a trace. It has one writer, whose state is always the fold of the file.

use std::path::Path;

use anyhow::{Result, ensure};

use super::content::text_of;
use super::{Configuration, Ending, Event, Kind, SessionStart, State};
use crate::common::jsonl::Appender;
use crate::common::secrets::Secrets;
use crate::common::{files, json};
use crate::sys;

const PREVIEW_BYTES: usize = 200;

/// The default log records nothing, and only keeps the state.
#[derive(Default)]
pub struct Log {
    file: Option<Appender>,
    state: State,
    secrets: Secrets,
}

impl Log {
    /// Locks the trace, repairs a torn last line and takes up the history that the file holds.
    pub fn open(path: &Path) -> Result<Self> {
        files::create_private_dir(files::parent(path))?;
        let file = files::open_private(path)?;
        ensure!(
            sys::lock::take_if_abandoned(&file)?,
            "{} is locked: another process is writing it",
            path.display()
        );
        if file.metadata()?.len() > 0 {
            // Only a file that reads as a trace may be repaired.
            super::read::Events::open(path, 0)?.next().transpose()?;
        }
        let file = Appender::new(file, path, "{\"type\"")?;
        Ok(Self {
            file: Some(file),
            state: super::read::state(path, None)?,
            secrets: Secrets::default(),
        })
    }

    pub fn mask(&mut self, secrets: Secrets) {
        self.secrets = secrets;
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn repaired_bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.torn_bytes)
    }

    /// Writes the event, shows it and its line to `observe`, and applies it.
    pub fn record_with(&mut self, kind: Kind, observe: impl FnOnce(&Event, &[u8])) -> Result<()> {
        let mut event = self.state.stamp(kind);
        if let Kind::InferEnd(end) = &mut event.kind {
            // Made here, after masking, so that its cut cannot leave half a key.
            end.response_preview =
                crate::common::text::head(&self.secrets.mask(text_of(&end.content)), PREVIEW_BYTES)
                    .into();
        }
        let mut line = json::line(&event);
        if self.secrets.appear_in(&line) {
            // Reading the line back keeps the key from the history, and so from the model.
            line = self
                .secrets
                .mask(crate::common::text::decode(line))
                .into_owned()
                .into_bytes();
            event = Event::parse(&line)?;
        }
        if let Some(file) = &mut self.file {
            file.append(&line)?;
        }
        observe(&event, &line);
        let was_waiting = self.state.turn_is_waiting();
        self.state.apply(event);
        if was_waiting && !self.state.turn_is_waiting() {
            // After a power cut, a turn that reads as waiting goes on. It must have run no tool since.
            self.sync()?;
        }
        Ok(())
    }

    pub fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        self.record_with(kind.into(), |_, _| {})
    }

    fn sync(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), Appender::sync)
    }

    /// For adding to a trace between runners. A turn that was left open gets the ending, if there is one.
    pub fn open_between_runs(path: &Path, writer: &str, ending: Option<Ending>) -> Result<Self> {
        let mut log = Self::open(path)?;
        let start = SessionStart::new(writer, String::new(), Configuration::default());
        log.record(SessionStart {
            repaired_bytes: log.repaired_bytes(),
            ..start
        })?;
        for kind in ending
            .map(|ending| log.state.closing(ending))
            .unwrap_or_default()
        {
            log.record(kind)?;
        }
        Ok(log)
    }
}
