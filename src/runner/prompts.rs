//! The prompts of stdin mode: NUL-terminated frames, or what is typed on a terminal.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use futures_util::FutureExt;

use super::control::Control;
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::common::text;
use crate::editor::{Editor, Typed};
use crate::piped;
use crate::sys::memory;
use crate::sys::stdio::{Stdin, note};

/// A turn holds a prompt in the history, in an event, on stdout and in a request, each with room to grow.
const COPIES_OF_PROMPT: usize = 8;

pub enum Prompt {
    Text(String),
    /// It cannot be used, for this reason.
    Refused(String),
}

enum Source {
    Frames(Frames<Stdin>),
    Terminal(Editor),
}

pub struct Prompts {
    source: Source,
    driven: bool,
    has_dropped_prompt: bool,
}

impl Prompts {
    /// On a terminal, `history` gives the earlier prompts.
    pub fn new(driven: bool, history: impl FnOnce() -> Vec<String>) -> Result<Self> {
        let source = if std::io::stdin().is_terminal() {
            Source::Terminal(Editor::open(history())?)
        } else {
            Source::Frames(Frames::new(Stdin::default(), 0, MAX_PROMPT))
        };
        Ok(Self {
            source,
            driven,
            has_dropped_prompt: false,
        })
    }

    /// `None` when the session is over. No signal sent before this returns reaches the prompt's turn.
    pub async fn next(&mut self, control: &Control) -> Result<Option<Prompt>> {
        while control.forget_steering().is_none() {
            let reading = self.read(control);
            let Some(read) = control.unless(|asked| asked.exit.is_some(), reading).await else {
                break;
            };
            let Some(prompt) = read? else { break };
            if matches!(&prompt, Prompt::Text(text) if text::is_blank(text)) {
                continue;
            }
            let is_exiting = control.forget_steering().is_some();
            self.has_dropped_prompt = is_exiting;
            return Ok((!is_exiting).then_some(prompt));
        }
        Ok(None)
    }

    async fn read(&mut self, control: &Control) -> Result<Option<Prompt>> {
        let frames = match &mut self.source {
            Source::Frames(frames) => frames,
            Source::Terminal(editor) => {
                control.stdout.flush().await;
                return read_typed(editor).await;
            }
        };
        let frame = control.paced(frames.next()).await;
        Ok(match frame.context("cannot read stdin")? {
            None => None,
            Some(Frame::Unterminated(_)) if self.driven => None,
            Some(Frame::TooLong) => Some(Prompt::Refused(frames::too_long("the prompt"))),
            Some(Frame::Whole(bytes) | Frame::Unterminated(bytes)) => {
                Some(match lack_of_memory(bytes.len()) {
                    Some(problem) => Prompt::Refused(problem),
                    None => Prompt::Text(piped::decode(bytes)),
                })
            }
        })
    }

    /// Whether a prompt has arrived that no turn has taken.
    pub fn has_unread(&mut self) -> bool {
        let Source::Frames(frames) = &mut self.source else {
            return false;
        };
        let arrived = frames.next().now_or_never();
        self.has_dropped_prompt || matches!(arrived, Some(Ok(Some(_)))) || frames.is_in_frame()
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.source, Source::Terminal(_))
    }
}

async fn read_typed(editor: &mut Editor) -> Result<Option<Prompt>> {
    loop {
        match editor.next().await? {
            Typed::End => return Ok(None),
            Typed::Interrupt => note("(Ctrl-D exits)"),
            Typed::Line(line) => {
                let cut = piped::cut_by_terminal(line.as_bytes()).filter(|_| Editor::is_plain());
                return Ok(Some(cut.map_or(Prompt::Text(line), Prompt::Refused)));
            }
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
