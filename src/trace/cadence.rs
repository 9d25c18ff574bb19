//! How an agent's requests are spaced in time, which decides how long a cache is worth paying for.
//!
//! A cache lasts five minutes, or for a higher price an hour. This keeps the account of what the
//! longer one would have gained over the recent past, in the price of one token of input.

use jiff::{SignedDuration, Timestamp};

use super::inference::Usage;

const SHORT_LIFE: SignedDuration = SignedDuration::from_mins(5);
const LONG_LIFE: SignedDuration = SignedDuration::from_hours(1);
/// A write costs 1.25, or 2 for the longer life. A read costs 0.1.
const SAVED_BY_A_HIT: f64 = 1.25 - 0.1;
const PRICE_OF_LONG_LIFE: f64 = 2.0 - 1.25;
/// The account remembers no more than this many hits, so that it follows a change of habit.
const REMEMBERED_HITS: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cadence {
    /// When the last request that was answered began, and its size.
    last: Option<(Timestamp, u64)>,
    gain: f64,
}

impl Cadence {
    pub(super) fn note_reply(&mut self, ended: Timestamp, duration_ms: u64, usage: Usage) {
        let duration = SignedDuration::from_millis(duration_ms.try_into().unwrap_or(0));
        let began = ended.checked_sub(duration).unwrap_or(ended);
        self.gain = self.gain_with(began, usage.prompt());
        self.last = Some((began, usage.prompt()));
    }

    fn gain_with(&self, now: Timestamp, tokens: u64) -> f64 {
        let Some((then, earlier_tokens)) = self.last else {
            return 0.0;
        };
        let pause = now.duration_since(then);
        let is_compacted = tokens < earlier_tokens;
        let reusable = if pause > LONG_LIFE || is_compacted {
            0
        } else {
            earlier_tokens
        };
        let saved = if pause > SHORT_LIFE {
            SAVED_BY_A_HIT * reusable as f64
        } else {
            0.0
        };
        let paid = PRICE_OF_LONG_LIFE * (tokens - reusable) as f64;
        let most = self.gain.max(REMEMBERED_HITS * saved);
        (self.gain + saved - paid).clamp(0.0, most)
    }

    /// Whether a request of this size, made now, should ask for the longer life.
    pub fn favours_long_cache(&self, now: Timestamp, tokens: u64) -> bool {
        self.gain_with(now, tokens) > 0.0
    }

    /// Whether the last request may still be in the cache.
    pub fn is_warm(&self, now: Timestamp) -> bool {
        let life = if self.gain > 0.0 {
            LONG_LIFE
        } else {
            SHORT_LIFE
        };
        self.last
            .is_some_and(|(then, _)| now.duration_since(then) <= life)
    }
}
