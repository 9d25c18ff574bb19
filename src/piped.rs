//! Text that comes on stdin. `agent`, `agentd send` and `agentd run` all add it to their prompt.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::common::frames::{self, MAX_PROMPT};
use crate::common::text;
use crate::program::misuse;
use crate::sys::stdio::{Stdin, note};

/// After this long, a wait for stdin says what it is for.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A terminal keeps this much of a line, and drops the rest without a word.
const TERMINAL_LINE: usize = 4095;

/// All of stdin, or nothing if that is a terminal.
pub async fn read_unless_terminal(program: &str) -> Result<String> {
    if std::io::stdin().is_terminal() {
        return Ok(String::new());
    }
    let mut stdin = BufReader::new(Stdin::default());
    if tokio::time::timeout(QUIET_WAIT, stdin.fill_buf())
        .await
        .is_err()
    {
        note(format_args!(
            "{program}: waiting for stdin to close, to add it to the prompt; \
             use </dev/null to skip that"
        ));
    }
    Ok(decode(read_to_end(stdin).await?))
}

/// All that is typed up to Ctrl-D.
pub async fn read_from_terminal() -> Result<String> {
    let typed = read_to_end(BufReader::new(Stdin::default())).await?;
    if let Some(problem) = typed.split(|byte| *byte == b'\n').find_map(cut_by_terminal) {
        return Err(misuse(anyhow!(problem)));
    }
    Ok(decode(typed))
}

async fn read_to_end(stdin: BufReader<Stdin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stdin
        .take(MAX_PROMPT as u64 + 1)
        .read_to_end(&mut bytes)
        .await
        .context("cannot read stdin")?;
    if bytes.len() > MAX_PROMPT {
        return Err(misuse(anyhow!(frames::too_long("the prompt"))));
    }
    Ok(bytes)
}

/// Why a line that was typed or pasted cannot be used, if it cannot.
pub fn cut_by_terminal(line: &[u8]) -> Option<String> {
    (line.len() >= TERMINAL_LINE).then(|| {
        format!(
            "the terminal cut the line at {TERMINAL_LINE} bytes, so it was not sent; pipe it in"
        )
    })
}

/// Input such as a diff may mix encodings, and is still of use. So this mends it, and says so.
pub fn decode(mut bytes: Vec<u8>) -> String {
    if bytes.starts_with(text::BYTE_ORDER_MARK.as_bytes()) {
        bytes.drain(..text::BYTE_ORDER_MARK.len());
    }
    if let Some(line) = text::first_line_not_utf8(&bytes) {
        note(format_args!(
            "stdin: line {line} is not UTF-8; such bytes are sent as U+FFFD"
        ));
    }
    text::decode(bytes)
}

/// The prompt with the input after it.
pub fn append(mut prompt: String, input: String) -> Result<String> {
    if text::is_blank(&prompt) {
        prompt = input;
    } else if !text::is_blank(&input) {
        prompt.extend(["\n\n", &input]);
    }
    if prompt.len() > MAX_PROMPT {
        return Err(misuse(anyhow!(frames::too_long("the prompt"))));
    }
    if text::is_blank(&prompt) {
        return Err(misuse(anyhow!("the prompt is empty")));
    }
    Ok(prompt)
}
