//! Gives a hook its input, by a command's stdin or by a POST, and collects what it says.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Setting;
use super::config::{Handler, Hook};
use crate::common::{json, text};
use crate::sys::http;
use crate::tools::shell::bash_program;
use crate::tools::shell::helper::Finished;

/// As large as a prompt may be, since an answer may add one.
const MOST_ANSWER_BYTES: usize = crate::common::frames::MAX_PROMPT;

pub async fn call(hook: &Hook, input: &Value, setting: &Setting) -> Result<Finished> {
    let input = json::line(input);
    match &hook.handler {
        Handler::Command(script) => {
            let mut command = Command::new(bash_program());
            command
                .args(["-c", script])
                .env("CLAUDE_PROJECT_DIR", &setting.cwd)
                .current_dir(&setting.cwd);
            setting.secrets.hide_from(&mut command);
            let running = setting.shell.run_helper(command, &input, hook.limit);
            Ok(running.await?)
        }
        Handler::Http(url) => tokio::time::timeout(hook.limit, post(url, input, hook))
            .await
            .with_context(|| format!("it did not answer within {:?}", hook.limit))?,
    }
}

/// The body of the answer stands for a command's stdout.
async fn post(url: &reqwest::Url, input: Vec<u8>, hook: &Hook) -> Result<Finished> {
    let request = http::client(url.as_str(), hook.limit)?
        .post(url.clone())
        .header("content-type", "application/json")
        .body(input);
    // A URL may hold a key.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    ensure!(status.is_success(), "it answered with {status}");
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MOST_ANSWER_BYTES, "its answer is too long");
    }
    Ok(Finished {
        code: 0,
        stdout: text::decode(body),
        stderr: String::new(),
    })
}
