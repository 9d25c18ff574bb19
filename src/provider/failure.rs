//! Reads what went wrong out of a provider's status, headers and wording.
//!
//! Gateways mislabel errors, so the body has the first say and the status the last.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::Value;

use super::decode::lenient;
use crate::common::secrets::Secrets;
use crate::common::text;
use crate::trace::{Failure, FailureKind};

const MAX_MESSAGE: usize = 2000;
const SMALLEST_WINDOW: u64 = 256;

const THROTTLED: &[&str] = &[
    "rate limit",
    "rate_limit",
    "too many requests",
    "throttl",
    "overloaded",
];
const SPENT: &[&str] = &[
    "insufficient_quota",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "spend limit",
    "usage limit",
    "spend_limit",
    "usage_limit",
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
    "context window",
    "context length",
    "input length",
    "model token limit",
    "prompt exceeds max length",
    "exceed context limit",
    "input token count",
    "exceed_context_size",
    "exceeds the available context size",
    "input is too long",
    "maximum prompt length",
    "reduce the length of the messages",
    "too large for model with",
];
/// Codes that stand for a status where a stream can give none.
const REFUSED: &[&str] = &[
    "invalid_prompt",
    "_policy",
    "content_filter",
    "invalid_image",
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
    Failure {
        kind: FailureKind::Transient,
        message: message.into(),
        ..Failure::default()
    }
}

/// Masks the message, and only then shortens it, so that the cut cannot leave half a key.
pub fn for_record(failure: Failure, secrets: &Secrets) -> Failure {
    let message = text::preview(&secrets.mask(failure.message), MAX_MESSAGE);
    Failure { message, ..failure }
}

/// A failure to connect or to read, with its root cause.
pub fn transport(error: impl Into<anyhow::Error>) -> Failure {
    let error = error.into();
    // The causes between the first and the last only repeat each other.
    let message = match error.chain().skip(1).last() {
        Some(root_cause) => format!("{error}: {root_cause}"),
        None => error.to_string(),
    };
    let kind = if message.contains("invalid peer certificate") {
        FailureKind::Access
    } else {
        FailureKind::Transient
    };
    Failure {
        kind,
        message,
        ..Failure::default()
    }
}

pub fn stalled(patience: Duration) -> Failure {
    transient(format!("the stream stalled: no content for {patience:?}"))
}

/// An error that arrived after the status 200.
pub fn in_stream(data: &str) -> Failure {
    from_response(None, &HeaderMap::new(), data)
}

/// An error, as most servers describe one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireError {
    #[serde(deserialize_with = "lenient")]
    message: Option<String>,
    /// In a stream, some gateways put the status here.
    #[serde(deserialize_with = "lenient")]
    code: Option<u16>,
    /// Google's.
    #[serde(deserialize_with = "lenient")]
    details: Vec<Detail>,
    /// OpenRouter's.
    #[serde(deserialize_with = "lenient")]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    /// What the model's own provider said.
    raw: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    retry_delay: Option<String>,
}

/// The part of a body that describes the error. A failed response also echoes the whole request,
/// whose words must not be read as the error's.
fn error_in(body: &str) -> Value {
    let Ok(parsed) = serde_json::from_str::<Value>(body) else {
        return body.into();
    };
    // Gemini wraps its error in a list.
    let root = parsed.get(0).unwrap_or(&parsed);
    let places = [&root["error"], &root["response"]["error"]];
    places
        .into_iter()
        .find(|error| !error.is_null())
        .unwrap_or(root)
        .clone()
}

pub fn from_response(status: Option<u16>, headers: &HeaderMap, body: &str) -> Failure {
    let described = error_in(body);
    let error = WireError::deserialize(&described).unwrap_or_default();
    let wording = error
        .message
        .as_deref()
        .or(described.as_str())
        .unwrap_or(body);
    let mut message = match status {
        Some(status) => format!("{status} {wording}").trim_end().to_owned(),
        None => wording.into(),
    };
    let code = described["code"].as_str();
    for detail in error.metadata.raw.as_deref().into_iter().chain(code) {
        if !message.contains(detail) {
            message += &format!(" ({detail})");
        }
    }
    let delay = retry_delay(headers, &error);
    let clues = Clues {
        status: status.or(error.code),
        words: described.to_string().to_lowercase(),
        should_retry: header(headers, "x-should-retry").and_then(|value| value.parse().ok()),
        names_a_delay: delay.is_some(),
    };
    Failure {
        kind: clues.kind(),
        message,
        status: clues.status,
        retry_after_ms: delay.map(|delay| delay.as_millis() as u64),
        retry_at: delay.and_then(|delay| Timestamp::now().checked_add(delay).ok()),
        ..Failure::default()
    }
}

struct Clues {
    status: Option<u16>,
    words: String,
    should_retry: Option<bool>,
    names_a_delay: bool,
}

impl Clues {
    fn kind(&self) -> FailureKind {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| self.words.contains(phrase));
        match self.status {
            _ if says(SPENT) => FailureKind::Quota,
            // No wait lets through a request that is larger than the whole allowance.
            _ if says(&["request too large"]) && says(&["per min"]) => FailureKind::Rejected,
            _ if says(&["tool_use_failed"]) => FailureKind::Unusable,
            None if says(REFUSED) => FailureKind::Rejected,
            _ if says(THROTTLED) => FailureKind::Transient,
            Some(429) => FailureKind::Transient,
            _ if says(OVERFLOWED) => FailureKind::Overflow,
            _ if says(BAD_KEY) => FailureKind::Access,
            Some(413) => FailureKind::Overflow,
            Some(402) if !self.names_a_delay => FailureKind::Quota,
            Some(300..400 | 401 | 403 | 404 | 407) => FailureKind::Access,
            _ if self.should_retry == Some(false) => FailureKind::Rejected,
            Some(400..500) if self.should_retry == Some(true) => FailureKind::Transient,
            Some(400 | 405 | 406 | 410..500) => FailureKind::Rejected,
            _ => FailureKind::Transient,
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `None` for a hint that cannot be read: that means back off, not retry at once.
fn retry_delay(headers: &HeaderMap, error: &WireError) -> Option<Duration> {
    if let Some(thousandfold) = header(headers, "retry-after-ms").and_then(parse_seconds) {
        return Some(thousandfold / 1000);
    }
    if let Some(value) = header(headers, "retry-after")
        && let Some(delay) = parse_seconds(value).or_else(|| time_until(value))
    {
        return Some(delay);
    }
    let mut hints = error
        .details
        .iter()
        .filter_map(|detail| detail.retry_delay.as_deref());
    hints.find_map(|hint| parse_seconds(hint.strip_suffix('s')?))
}

fn parse_seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}

fn time_until(http_date: &str) -> Option<Duration> {
    let at = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(http_date)
        .ok()?;
    Some(
        at.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default(),
    )
}

/// The window that an overflow's message names.
pub fn stated_window(message: &str) -> Option<u64> {
    let message = message.to_lowercase().replace(',', "");
    BEFORE_WINDOW.iter().find_map(|phrase| {
        let (_, rest) = message.split_once(phrase)?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits
            .parse()
            .ok()
            .filter(|tokens| *tokens >= SMALLEST_WINDOW)
    })
}
