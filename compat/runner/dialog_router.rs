//! Decides who answers each dialog that pi opens: the turn, a person outside it, or nobody.

use serde_json::Value;

use super::dialog::{Dialog, Mark};
use super::questions::Questions;
use crate::sys::stdio::note;

/// An extension that asks again after this many dialogs were refused in one turn is in a loop.
const MOST_REFUSED: usize = 8;

pub struct DialogRouter {
    /// `None` where there is nobody to ask.
    questions: Option<Questions>,
    next_mark: Mark,
    refused: usize,
    /// For pi, and not yet sent.
    responses: Vec<Value>,
}

impl DialogRouter {
    pub(super) fn new(questions: Option<Questions>) -> Self {
        Self {
            questions,
            next_mark: Mark::default(),
            refused: 0,
            responses: Vec::new(),
        }
    }

    /// Puts the dialog to a person, and records nothing.
    pub fn ask_unrecorded(&mut self, dialog: Dialog) {
        match self.questions.as_mut().map(|open| open.add(&dialog)) {
            Some(Ok(())) => return,
            Some(Err(error)) => note(format_args!("{error:#}")),
            None => {}
        }
        self.responses.push(dialog.response(false));
    }

    /// Whether a prompt waits for such a question.
    pub fn has_question(&self) -> bool {
        let questions = self.questions.as_ref();
        questions.is_some_and(|open| open.has(Dialog::is_of_prompt))
    }

    pub fn refuse_questions(&mut self) {
        for dialog in self.remove_questions(Dialog::is_of_prompt) {
            self.refuse(&dialog);
        }
    }

    /// For a dialog whose turn is ending.
    pub fn refuse(&mut self, dialog: &Dialog) {
        self.refused += 1;
        let response = if self.refused > MOST_REFUSED {
            dialog.failure()
        } else {
            dialog.response(false)
        };
        self.responses.push(response);
    }

    pub(super) fn begin_turn(&mut self) {
        self.refused = 0;
    }

    pub(super) fn mark_next(&mut self, mark: Mark) {
        self.next_mark = mark;
    }

    /// Returns the dialog if a person could answer it, and a prompt waits for that.
    pub(super) fn open(&mut self, request: Value) -> Option<Dialog> {
        let dialog = Dialog::new(request, std::mem::take(&mut self.next_mark));
        if self.questions.is_none() || dialog.question().is_none() {
            self.responses.push(dialog.response(false));
        } else if dialog.is_of_prompt() {
            return Some(dialog);
        } else {
            self.ask_unrecorded(dialog);
        }
        None
    }

    pub(super) fn close(&mut self, number: u64) {
        // One that was dismissed beforehand has a mark, and never opens.
        self.next_mark = Mark::default();
        self.remove_questions(|dialog| dialog.number == number);
    }

    pub(super) fn take_responses(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.responses)
    }

    /// Returns once a person has answered. Dropping this future loses nothing.
    pub(super) async fn wait_for_answer(&mut self) {
        match &mut self.questions {
            Some(questions) => self.responses.push(questions.next_response().await),
            None => std::future::pending().await,
        }
    }

    fn remove_questions(&mut self, is_meant: impl Fn(&Dialog) -> bool) -> Vec<Dialog> {
        let questions = self.questions.as_mut();
        questions
            .map(|open| open.remove(is_meant))
            .unwrap_or_default()
    }
}
