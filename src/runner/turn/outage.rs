//! Waits out a provider that is down, a quota that is spent or a key that is bad, however long.
//!
//! Some servers answer a request that they dislike as if they were down. Waiting for those would
//! hold the queue for ever, so a long outage is tested with a request that nobody could dislike.

use std::time::Duration;

use super::attempts::{LONGEST_OWN_WAIT, attempt, backoff};
use super::{Step, World, suspend};
use crate::trace::{Failure, Purpose, SuspensionReason};

const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// A firewall's or a filter's refusal, a missing route, and a crash on this input.
const AMBIGUOUS_STATUSES: [u16; 3] = [403, 404, 500];
const TRIES_BEFORE_PROBING: u32 = 6;
/// One could succeed by luck, on a server that fails only some of the time.
const CONVINCING_PROBES: u32 = 4;

#[derive(Default)]
pub struct Outage {
    waits_made: u32,
    /// Probes in a row that succeeded, each after a failure of the real request.
    good_probes: u32,
}

impl Outage {
    pub fn has_begun(&self) -> bool {
        self.waits_made > 0
    }

    /// Returns false if it is no outage after all: the server is up, and refuses this request.
    pub async fn wait_for_next_try(
        &mut self,
        world: &mut impl World,
        failure: &Failure,
        retries_made: u32,
    ) -> Step<bool> {
        let is_ambiguous =
            failure.status.is_some_and(|status| AMBIGUOUS_STATUSES.contains(&status));
        let is_up = is_ambiguous && self.waits_made >= TRIES_BEFORE_PROBING && probe(world).await?;
        self.good_probes = if is_up { self.good_probes + 1 } else { 0 };
        if self.good_probes == CONVINCING_PROBES {
            return Ok(false);
        }

        let first = Duration::from_millis(world.state().configuration().limits.retry_delay_ms);
        let own_delay = backoff(first, retries_made.saturating_add(self.waits_made));
        let own_delay =
            own_delay.max(backoff(SHORTEST_WAIT, self.waits_made)).min(LONGEST_OWN_WAIT);
        let named_delay = Duration::from_millis(failure.retry_after_ms.unwrap_or(0));
        self.waits_made = self.waits_made.saturating_add(1);
        let delay = own_delay.max(named_delay);
        suspend(world, SuspensionReason::Provider, &failure.message, Some(delay)).await?;
        Ok(true)
    }
}

async fn probe(world: &mut impl World) -> Step<bool> {
    let purpose = Purpose { probe: true, ..Purpose::default() };
    Ok(attempt(world, &purpose).await?.is_ok())
}
