//! Where prompts come from: frames or lines on stdin, or input piped to a one-shot run.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::control::{Control, Requests};
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::common::text;
use crate::program::misuse;
use crate::sys::stdio::{Stdin, note};

pub enum Prompt {
    Text(String),
    OverLimit,
}

pub struct Prompts {
    frames: Frames<Stdin>,
    terminal: bool,
    driven: bool,
}

impl Prompts {
    pub fn new(driven: bool) -> Self {
        let terminal = std::io::stdin().is_terminal();
        Self {
            frames: Frames::new(Stdin::default(), if terminal { b'\n' } else { 0 }, MAX_PROMPT),
            terminal,
            driven,
        }
    }

    /// `None` when the session is over. No signal sent before this returns reaches the prompt's turn.
    pub async fn next(&mut self, control: &Control) -> Result<Option<Prompt>> {
        let terminal = self.terminal;
        let ends_the_wait = |asked: Requests| asked.exit.is_some() || (terminal && asked.cancel);
        while control.forget_steering().is_none() {
            self.show(control, "> ");
            let Some(read) = control.unless(ends_the_wait, control.paced(self.frames.next())).await
            else {
                self.show(control, " (Ctrl-D exits)\n");
                continue;
            };
            let prompt = match read.context("cannot read stdin")? {
                None => break,
                Some(Frame::Unterminated(_)) if self.driven => break,
                Some(Frame::TooLong) => Prompt::OverLimit,
                Some(Frame::Whole(bytes) | Frame::Unterminated(bytes)) => {
                    Prompt::Text(decode(bytes))
                }
            };
            if matches!(&prompt, Prompt::Text(text) if text::is_blank(text)) {
                continue;
            }
            let is_exiting = control.forget_steering().is_some();
            return Ok((!is_exiting).then_some(prompt));
        }
        self.show(control, "\n");
        Ok(None)
    }

    fn show(&self, control: &Control, text: &str) {
        if self.terminal {
            control.stdout.flush_now();
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
}

fn decode(mut bytes: Vec<u8>) -> String {
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    text::decode(bytes)
}

/// The whole prompt of a one-shot run, or `None` if a signal ended the wait for it.
pub async fn with_piped_input(control: &Control, mut prompt: String) -> Result<Option<String>> {
    let read = async {
        let mut stdin = BufReader::new(Stdin::default());
        let mut input = Vec::new();
        if !std::io::stdin().is_terminal() {
            if tokio::time::timeout(Duration::from_secs(1), stdin.fill_buf()).await.is_err() {
                note(
                    "agent: waiting for stdin to close, to add it to the prompt; use </dev/null to skip that",
                );
            }
            stdin.take(MAX_PROMPT as u64 + 1).read_to_end(&mut input).await?;
        }
        std::io::Result::Ok(input)
    };
    let Some(input) = control.unless(|asked| asked.cancel || asked.exit.is_some(), read).await
    else {
        return Ok(None);
    };
    let input = input.context("cannot read stdin")?;
    if prompt.len() + input.len() > MAX_PROMPT {
        return Err(misuse(anyhow!(frames::too_long("the prompt"))));
    }
    let input = decode(input);
    if !text::is_blank(&input) {
        prompt.extend([if prompt.is_empty() { "" } else { "\n\n" }, &input]);
    }
    if text::is_blank(&prompt) {
        Err(misuse(anyhow!("the prompt is empty")))
    } else {
        Ok(Some(prompt))
    }
}
