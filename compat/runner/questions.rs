//! Dialogs that the trace cannot have, as no turn is open or the agent alone may write there.
//!
//! They go to the supervisor as questions that are not recorded, one at a time.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::dialog::Dialog;
use super::dialog_queue::{DialogQueue, Open};
use crate::common::{files, json};
use crate::compat::pi::keys;
use crate::runner::approval::{Answer, unrecorded_answer_file};
use crate::sys::stdio::Stdout;
use crate::sys::watch::Watch;
use crate::trace::{Decision, Event};

pub struct Questions {
    answer_file: PathBuf,
    stdout: Rc<Stdout>,
    queue: DialogQueue,
    /// For the answer's file, while a question is open.
    watch: Option<Watch>,
}

impl Questions {
    pub fn new(trace: &Path, stdout: Rc<Stdout>) -> Self {
        Self {
            answer_file: unrecorded_answer_file(trace),
            stdout,
            queue: DialogQueue::default(),
            watch: None,
        }
    }

    pub fn has(&self, is_meant: impl Fn(&Dialog) -> bool) -> bool {
        self.queue.has(is_meant)
    }

    pub fn add(&mut self, dialog: &Dialog) -> Result<()> {
        if self.watch.is_none() {
            self.watch = Some(Watch::new([files::parent(&self.answer_file)])?);
        }
        let secrets = keys::secrets(keys::of_own_setup());
        let question = secrets.mask(dialog.question().unwrap_or_default());
        self.queue.add(Open {
            dialog: dialog.clone(),
            call: dialog.as_call(&question),
            question: question.into(),
        });
        self.print();
        Ok(())
    }

    /// The response for pi, once a person has answered. Dropping this future loses nothing.
    pub async fn next_response(&mut self) -> Value {
        while let Some(watch) = &self.watch
            && watch.changed().await.is_ok()
        {
            if let Some(response) = self.take_answer() {
                return response;
            }
        }
        std::future::pending().await
    }

    fn take_answer(&mut self) -> Option<Value> {
        let answer = Answer::take(&self.answer_file)?;
        if self.queue.asked_call()?.call_id != answer.call.call_id {
            return None;
        }
        let response = self.queue.answer(answer.is_approved);
        self.print();
        response
    }

    /// Returns those that it has taken back.
    pub fn remove(&mut self, is_meant: impl Fn(&Dialog) -> bool) -> Vec<Dialog> {
        let removed = self.queue.remove(is_meant, Decision::Deny);
        self.print();
        removed
    }

    fn print(&mut self) {
        for kind in self.queue.take_events() {
            self.stdout.push(&json::line(&Event::unrecorded(kind)));
        }
        if self.queue.asked_call().is_none() {
            self.watch = None;
        }
    }
}
