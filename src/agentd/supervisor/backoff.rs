//! When to try again to bring a runner up, or to get its settings accepted.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(50);
pub const LONGEST_DELAY: Duration = Duration::from_secs(60);

pub struct Backoff {
    pub next_try: Instant,
    next_delay: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            next_try: Instant::now(),
            next_delay: FIRST_DELAY,
        }
    }
}

impl Backoff {
    pub fn is_due(&self) -> bool {
        self.next_try <= Instant::now()
    }

    /// Returns how long it is until the next try.
    pub fn note_failure(&mut self) -> Duration {
        let delay = self.next_delay;
        self.next_try = Instant::now() + delay;
        self.next_delay = LONGEST_DELAY.min(delay * 2);
        delay
    }
}
