//! The least that a runner on our libraries can do, to show how much of a figure is ours to improve.
//!
//! It sends each prompt with the history, and parses the reply's events without keeping any. For one
//! prompt it then runs a command, and asks again. It has no trace, no sandbox and no signals.

use std::hint::black_box;
use std::io::{BufRead, Write};
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bytes::{BufMut, Bytes, BytesMut};
use futures_util::TryStreamExt;
use omni_agent::program;
use omni_agent::sys::http;
use serde::de::IgnoredAny;
use serde_json::json;
use sse_stream::SseByteStream;

const OPENING: &str = r#"{"model":"gpt-5.4","stream":true,"input":["#;
const CLOSING: &str = "]}";

struct Conversation {
    client: reqwest::Client,
    url: String,
    body: Bytes,
}

impl Conversation {
    async fn ask(&mut self, prompt: &str) -> Result<()> {
        let mut body = BytesMut::from(std::mem::take(&mut self.body));
        if body.is_empty() {
            body.put(OPENING.as_bytes());
        } else {
            body.truncate(body.len() - CLOSING.len());
            write!(
                (&mut body).writer(),
                ",{},",
                json!({"role": "assistant", "content": "Done."})
            )?;
        }
        write!(
            (&mut body).writer(),
            "{}{CLOSING}",
            json!({"role": "user", "content": prompt})
        )?;
        self.body = body.freeze();

        let request = self.client.post(&self.url).body(self.body.clone());
        let response = request.send().await?.error_for_status()?;
        let mut events = pin!(SseByteStream::new(response.bytes_stream()));
        while let Some(event) = events.try_next().await? {
            // The last event of chat completions is no JSON.
            let _ = black_box(serde_json::from_str::<IgnoredAny>(
                &event.data.unwrap_or_default(),
            ));
        }
        Ok(())
    }
}

async fn serve() -> Result<u8> {
    let base_url = std::env::var("AGENT_BASE_URL")?;
    let mut conversation = Conversation {
        client: http::client(&base_url, Duration::from_secs(30))?,
        url: format!("{base_url}/responses"),
        body: Bytes::new(),
    };
    for prompt in std::io::stdin().lock().split(0) {
        let prompt = String::from_utf8(prompt?)?;
        conversation.ask(&prompt).await?;
        if prompt == "use bash" {
            let ran = Command::new("/bin/bash").args(["-c", "echo hi"]).output()?;
            conversation.ask(&String::from_utf8(ran.stdout)?).await?;
        }
        writeln!(std::io::stdout(), "{}", json!({"type": "result"}))?;
    }
    Ok(0)
}

fn main() {
    program::run("floor", serve())
}
