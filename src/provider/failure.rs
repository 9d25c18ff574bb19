//! Reads what went wrong out of a provider's status, headers and wording.
//!
//! Gateways mislabel errors, so the body has the first say and the status the last.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::common::text;
use crate::trace::{Failure, FailureKind};

const THROTTLED: &[&str] =
    &["rate limit", "rate_limit", "too many requests", "throttl", "overloaded"];
const SPENT: &[&str] = &[
    "insufficient_quota",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "spend limit",
    "usage limit",
];
const BAD_KEY: &[&str] = &[
    "authentication_error",
    "invalid_api_key",
    "api key not valid",
    "incorrect api key",
    "permission_error",
    "model_not_found",
];
const OVERFLOWED: &[&str] = &[
    "prompt is too long",
    "prompt too long",
    "request_too_large",
    "context_length_exceeded",
    "exceeds the context window",
    "exceed context limit",
    "maximum context length",
    "input token count",
    "exceed_context_size",
    "exceeds the available context size",
    "greater than the context length",
    "input is too long",
    "maximum prompt length",
    "reduce the length of the messages",
    "too large for model with",
];
/// What precedes the real window in an overflow's wording.
const BEFORE_WINDOW: &[&str] = &[
    "maximum context length is ",
    "maximum prompt length is ",
    "available context size (",
    "tokens allowed (",
    "too large for model with ",
    " > ",
];

pub fn transient(message: impl Into<String>) -> Failure {
    Failure { kind: FailureKind::Transient, message: message.into(), ..Failure::default() }
}

pub fn rejected(message: impl Into<String>) -> Failure {
    Failure { message: message.into(), ..Failure::default() }
}

/// A failure to connect or to read, with its root cause.
pub fn transport(error: impl Into<anyhow::Error>) -> Failure {
    let mut causes: Vec<String> = error.into().chain().map(ToString::to_string).collect();
    // The layers between the first and the last only repeat each other.
    causes.drain(1.min(causes.len() - 1)..causes.len() - 1);
    let message = causes.join(": ");
    let kind = if message.contains("invalid peer certificate") {
        FailureKind::Access
    } else {
        FailureKind::Transient
    };
    Failure { kind, message, ..Failure::default() }
}

pub fn parse_event<T: DeserializeOwned>(data: &str) -> Result<T, Failure> {
    let parsed =
        serde_json::from_str(data).or_else(|_| crate::common::json::parse(data.as_bytes()));
    parsed.map_err(|error| transient(format!("the stream held an unreadable event ({error})")))
}

/// An error that arrived after the status 200.
pub fn in_stream(data: &str) -> Failure {
    from_response(None, &HeaderMap::new(), data)
}

pub fn from_response(status: Option<u16>, headers: &HeaderMap, body: &str) -> Failure {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let root = parsed.get(0).unwrap_or(&parsed);
    let error = [&root["error"], &root["response"]["error"]]
        .into_iter()
        .find(|error| !error.is_null())
        .unwrap_or(root);
    let wording = text::preview(error["message"].as_str().or(error.as_str()).unwrap_or(body), 2000);
    let message =
        status.map_or(wording.clone(), |status| format!("{status} {wording}").trim_end().into());

    // A failed response echoes the whole request, whose words must not be read as the error's.
    let clues =
        if error.is_null() { body.to_lowercase() } else { error.to_string().to_lowercase() };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| clues.contains(phrase));
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let delay = retry_delay(header("retry-after-ms"), header("retry-after"), error);
    let kind = match status.map(u64::from).or(error["code"].as_u64()) {
        _ if says(SPENT) => FailureKind::Quota,
        _ if says(THROTTLED) => FailureKind::Transient,
        Some(429) => FailureKind::Transient,
        _ if says(OVERFLOWED) => FailureKind::Overflow,
        _ if says(BAD_KEY) => FailureKind::Access,
        Some(413) => FailureKind::Overflow,
        Some(402) if delay.is_none() => FailureKind::Quota,
        Some(300..400 | 401 | 403 | 404) => FailureKind::Access,
        _ if header("x-should-retry") == Some("false") => FailureKind::Rejected,
        Some(400..500) if header("x-should-retry") == Some("true") => FailureKind::Transient,
        Some(400 | 405..=407 | 410..500) => FailureKind::Rejected,
        _ => FailureKind::Transient,
    };
    let retry_at = delay.and_then(|delay| Timestamp::now().checked_add(delay).ok());
    Failure {
        kind,
        message,
        retry_after_ms: delay.map(|delay| delay.as_millis() as u64),
        retry_at,
        drops_images: false,
    }
}

/// `None` for a hint that cannot be read: that means back off, not retry at once.
fn retry_delay(millis: Option<&str>, after: Option<&str>, error: &Value) -> Option<Duration> {
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let date = |text: &str| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    };
    let in_body = || {
        error["details"]
            .as_array()?
            .iter()
            .find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
    };
    millis
        .and_then(seconds)
        .map(|delay| delay / 1000)
        .or(after.and_then(seconds))
        .or(after.and_then(date))
        .or_else(in_body)
}

/// The window that an overflow's message names.
pub fn stated_window(message: &str) -> Option<u64> {
    let message = message.to_lowercase().replace(',', "");
    BEFORE_WINDOW.iter().find_map(|phrase| {
        let (_, rest) = message.split_once(phrase)?;
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
            .filter(|tokens| *tokens >= 256)
    })
}
