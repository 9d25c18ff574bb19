//! Where prompts come from: frames or lines on stdin, or input piped to a one-shot run.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::host::Host;
use crate::common::frames::{self, Frame, Frames, MAX_PROMPT};
use crate::common::text;
use crate::program::misuse;
use crate::sys::stdio::{Stdin, note};

/// Stands for a prompt that was over the limit. It gets a failed turn, since its sender awaits one.
pub const REFUSED: &str = "";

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
    pub async fn next(&mut self, host: &Host) -> Result<Option<String>> {
        while host.forget_steering().is_none() {
            self.show(host, "> ");
            let terminal = self.terminal;
            let frame = host
                .unless(
                    |asked| asked.exit.is_some() || (terminal && asked.cancel),
                    host.paced(self.frames.next()),
                )
                .await;
            let prompt = match frame.transpose().context("cannot read stdin")? {
                None => {
                    self.show(host, " (Ctrl-D exits)\n");
                    continue;
                }
                Some(None) => break,
                Some(Some(Frame::Unterminated(_))) if self.driven => break,
                Some(Some(Frame::TooLong)) => REFUSED.into(),
                Some(Some(Frame::Whole(bytes) | Frame::Unterminated(bytes))) => match decode(bytes)
                {
                    prompt if text::is_blank(&prompt) => continue,
                    prompt => prompt,
                },
            };
            return Ok(host.forget_steering().is_none().then_some(prompt));
        }
        self.show(host, "\n");
        Ok(None)
    }

    fn show(&self, host: &Host, text: &str) {
        if self.terminal {
            host.stdout.flush_now();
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
pub async fn with_piped_input(host: &Host, mut prompt: String) -> Result<Option<String>> {
    let read = async {
        let (mut stdin, mut input) = (BufReader::new(Stdin::default()), Vec::new());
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
    let Some(input) = host.unless(|asked| asked.cancel || asked.exit.is_some(), read).await else {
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
