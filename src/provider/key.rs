//! A model's key: a fixed one, or the output of a command that is run again when it may have expired.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::presets::Dialect;
use crate::common::text;
use crate::sys::process;

/// A command's key is used this long, or until shortly before the end that it states.
const USUAL_LIFETIME_SECONDS: u32 = 300;
const MARGIN_SECONDS: i64 = 30;
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);
const MOST_QUOTED_BYTES: usize = 500;
const OPENAI_CLAIMS: &str = "https://api.openai.com/auth";

#[derive(Clone)]
pub struct Key {
    /// The header that carries it after `Bearer`. `None` is Anthropic's `x-api-key`.
    bearer_header: Option<&'static str>,
    command: Option<String>,
    lifetime_seconds: u32,
    value: String,
    /// In seconds since the epoch. The wall clock goes on while a machine sleeps.
    good_until: i64,
}

impl Key {
    pub fn fixed(value: &str, bearer_header: Option<&'static str>) -> Result<Self> {
        let value = checked(value)?;
        Ok(Self {
            bearer_header,
            command: None,
            lifetime_seconds: 0,
            value,
            good_until: i64::MAX,
        })
    }

    pub fn from_command(
        command: String,
        lifetime_seconds: Option<u32>,
        bearer_header: Option<&'static str>,
    ) -> Self {
        Self {
            bearer_header,
            command: Some(command),
            lifetime_seconds: lifetime_seconds.unwrap_or(USUAL_LIFETIME_SECONDS),
            value: String::new(),
            good_until: 0,
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.command.is_some() && self.value.is_empty()
    }

    /// Runs the command if that is due, and then returns the new key.
    pub async fn renew(&mut self) -> Result<Option<String>> {
        let now = Timestamp::now().as_second();
        let Some(command) = self.command.as_ref().filter(|_| now >= self.good_until) else {
            return Ok(None);
        };
        let output = tokio::time::timeout(COMMAND_PATIENCE, output_of(command)).await;
        self.value = output.context("it did not end within a minute")??;
        let stated_end = self.claims()["exp"].as_i64().unwrap_or(i64::MAX);
        self.good_until =
            (now + i64::from(self.lifetime_seconds)).min(stated_end.saturating_sub(MARGIN_SECONDS));
        Ok(Some(self.value.clone()))
    }

    /// For when a server has refused it. Returns whether another can be had.
    pub fn expire(&mut self) -> bool {
        self.good_until = 0;
        self.command.is_some()
    }

    pub fn add_to(&self, headers: &mut HeaderMap, dialect: Dialect) -> Result<()> {
        match self.bearer_header {
            Some(name) => insert(headers, name, &format!("Bearer {}", self.value))?,
            None => insert(headers, "x-api-key", &self.value)?,
        }
        if dialect == Dialect::Codex
            && let Some(account) = self.claims()[OPENAI_CLAIMS]["chatgpt_account_id"].as_str()
        {
            insert(headers, "chatgpt-account-id", account)?;
        }
        Ok(())
    }

    /// What a JSON Web Token says of itself. Null for any other key.
    fn claims(&self) -> Value {
        let encoded = self
            .value
            .split('.')
            .nth(1)
            .unwrap_or_default()
            .trim_end_matches('=');
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
        serde_json::from_slice(&decoded).unwrap_or_default()
    }
}

async fn output_of(script: &str) -> Result<String> {
    let mut command = std::process::Command::new("sh");
    process::detach(command.args(["-c", script]).stdin(Stdio::null()));
    let output = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .output()
        .await?;
    let complaint = text::decode(output.stderr);
    // What a shell traces may hold the key.
    let complaint = complaint
        .lines()
        .rfind(|line| !line.starts_with('+') && !text::is_blank(line));
    let complaint = text::tail(complaint.unwrap_or_default(), MOST_QUOTED_BYTES);
    ensure!(
        output.status.success(),
        "it ended with {}: {complaint}",
        output.status
    );
    let key = text::decode(output.stdout);
    ensure!(!text::is_blank(&key), "it printed no key");
    checked(&key)
}

fn checked(key: &str) -> Result<String> {
    let key = key.trim();
    let is_plain = key.chars().all(|c| c.is_ascii() && !c.is_ascii_control());
    ensure!(is_plain, "the key is not one line of plain ASCII");
    Ok(key.into())
}

/// An error never shows the value, which may be a key.
pub fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    ensure!(
        value.is_ascii(),
        "the value for the header {name} is not plain ASCII"
    );
    let value = HeaderValue::try_from(value)
        .with_context(|| format!("the value for the header {name} has control characters"))?;
    let name =
        HeaderName::try_from(name).with_context(|| format!("{name:?} cannot name a header"))?;
    headers.insert(name, value);
    Ok(())
}
