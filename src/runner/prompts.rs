//! The prompts of stdin mode: NUL-terminated frames, or lines on a terminal.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};
use futures_util::FutureExt;

use super::control::{Control, Requests};
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::common::text;
use crate::piped;
use crate::sys::memory;
use crate::sys::stdio::Stdin;

/// A turn holds a prompt in the history, in an event, on stdout and in a request, each with room to grow.
const COPIES_OF_PROMPT: usize = 8;

pub enum Prompt {
    Text(String),
    /// It cannot be used, for this reason.
    Refused(String),
}

pub struct Prompts {
    frames: Frames<Stdin>,
    terminal: bool,
    driven: bool,
    has_dropped_prompt: bool,
}

impl Prompts {
    pub fn new(driven: bool) -> Self {
        let terminal = std::io::stdin().is_terminal();
        Self {
            frames: Frames::new(
                Stdin::default(),
                if terminal { b'\n' } else { 0 },
                MAX_PROMPT,
            ),
            terminal,
            driven,
            has_dropped_prompt: false,
        }
    }

    /// `None` when the session is over. No signal sent before this returns reaches the prompt's turn.
    pub async fn next(&mut self, control: &Control) -> Result<Option<Prompt>> {
        let terminal = self.terminal;
        let ends_the_wait = |asked: Requests| asked.exit.is_some() || (terminal && asked.cancel);
        while control.forget_steering().is_none() {
            self.show(control, "> ");
            let Some(read) = control
                .unless(ends_the_wait, control.paced(self.frames.next()))
                .await
            else {
                self.show(control, " (Ctrl-D exits)\n");
                continue;
            };
            let prompt = match read.context("cannot read stdin")? {
                None => break,
                Some(Frame::Unterminated(_)) if self.driven => break,
                Some(Frame::TooLong) => Prompt::Refused(frames::too_long("the prompt")),
                Some(Frame::Whole(bytes) | Frame::Unterminated(bytes)) => self.prompt_of(bytes),
            };
            if matches!(&prompt, Prompt::Text(text) if text::is_blank(text)) {
                continue;
            }
            let is_exiting = control.forget_steering().is_some();
            self.has_dropped_prompt = is_exiting;
            return Ok((!is_exiting).then_some(prompt));
        }
        self.show(control, "\n");
        Ok(None)
    }

    fn prompt_of(&self, bytes: Vec<u8>) -> Prompt {
        let cut = piped::cut_by_terminal(&bytes).filter(|_| self.terminal);
        match cut.or_else(|| lack_of_memory(bytes.len())) {
            Some(problem) => Prompt::Refused(problem),
            None => Prompt::Text(piped::decode(bytes)),
        }
    }

    /// Whether a prompt has arrived that no turn has taken.
    pub fn has_unread(&mut self) -> bool {
        if self.terminal {
            return false;
        }
        let arrived = self.frames.next().now_or_never();
        self.has_dropped_prompt || matches!(arrived, Some(Ok(Some(_)))) || self.frames.is_in_frame()
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    fn show(&self, control: &Control, text: &str) {
        if self.terminal {
            control.stdout.flush_now();
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
}

/// Why a cap on memory rules out a prompt of this size, if it does.
pub fn lack_of_memory(bytes: usize) -> Option<String> {
    let has_room = memory::has_room_for(bytes * COPIES_OF_PROMPT);
    (!has_room).then(|| {
        format!(
            "there is too little memory for a prompt of {} MiB",
            bytes >> 20
        )
    })
}
