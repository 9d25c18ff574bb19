//! The kinds of value that settings have. Each is read from text, so a flag, `5` and `"5"` agree.

use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::common::scalar::one_or_many;
use crate::program::parse_duration;

/// A length of time. It keeps its spelling, so that `10m` is not written back as `600`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Time {
    spelling: String,
    #[serde(skip)]
    pub duration: Duration,
}

impl Time {
    /// For a setting where 0 means no limit, in code that wants some time anyway.
    pub fn or_for_ever(&self) -> Duration {
        self.as_limit()
            .unwrap_or(Duration::from_secs(u32::MAX.into()))
    }

    /// For a setting where 0 means no limit.
    pub fn as_limit(&self) -> Option<Duration> {
        Some(self.duration).filter(|duration| !duration.is_zero())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            duration: parse_duration(text)?,
            spelling: text.trim().into(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Cents(pub f64);

impl FromStr for Cents {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<f64>() {
            Ok(cents) if cents.is_finite() && cents > 0.0 => Ok(Self(cents)),
            _ => Err("expected a number of cents above 0"),
        }
    }
}

/// A context window, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WindowSize(pub u64);

impl FromStr for WindowSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<u64>() {
            Ok(tokens) if (256..1 << 40).contains(&tokens) => Ok(Self(tokens)),
            _ => Err("expected a whole number of tokens, from 256 up"),
        }
    }
}

/// A set of names, given as a list or as `a,b`. A later source replaces it, and never adds to it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "String")]
pub struct Names(pub Vec<String>);

pub const NO_NAMES: &str = "none";

impl FromStr for Names {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let is_name = |word: &&str| !word.is_empty() && !word.eq_ignore_ascii_case(NO_NAMES);
        Ok(Self(
            text.split([',', ' '])
                .filter(is_name)
                .map(String::from)
                .collect(),
        ))
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        one_or_many(input)?
            .join(",")
            .parse()
            .map_err(D::Error::custom)
    }
}

impl From<Names> for String {
    fn from(names: Names) -> Self {
        if names.0.is_empty() {
            NO_NAMES.into()
        } else {
            names.0.join(",")
        }
    }
}

/// Whether text that could also be prose was surely meant as a path, even if no such file exists.
pub fn looks_like_path(text: &str) -> bool {
    let lowercase = text.to_lowercase();
    let is_document = lowercase.ends_with(".md") || lowercase.ends_with(".txt");
    if text.contains(char::is_whitespace) {
        is_document && text.starts_with(['.', '/', '~']) && !text.contains('\n')
    } else {
        (is_document || text.contains('/')) && !text.contains(':')
    }
}
