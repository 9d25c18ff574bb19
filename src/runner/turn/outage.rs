//! Waits out a provider that is down, a quota that is spent or a key that is bad, however long.
//!
//! No status or wording tells an outage from a refusal for sure. Taking one for the other would
//! spend the whole queue, or hold it for ever. So a request that nobody could dislike decides.

use std::time::Duration;

use super::attempts::{LONGEST_OWN_WAIT, attempt, backoff};
use super::{Step, World, suspend};
use crate::trace::{Extra, Failure, FailureKind, Purpose, SuspensionReason};

const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// A firewall's or a filter's refusal, a missing route, and a crash on this input.
const AMBIGUOUS_STATUSES: [u16; 3] = [403, 404, 500];
/// A server that is this busy, or an account that is this poor, may serve small requests only.
const STRAINED_STATUSES: [u16; 5] = [402, 408, 429, 503, 529];
const TRIES_BEFORE_PROBING: u32 = 6;
/// One could succeed by luck, on a server that fails only some of the time.
const CONVINCING_PROBES: u32 = 4;
/// About an hour's worth.
const CONVINCING_PROBES_IF_STRAINED: u32 = 150;

#[derive(Default)]
pub struct Outage {
    waits_made: u32,
    /// Probes in a row that succeeded, each after a failure of the real request.
    good_probes: u32,
}

pub fn may_be_refusal(failure: &Failure) -> bool {
    failure.status.is_some_and(|status| AMBIGUOUS_STATUSES.contains(&status))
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
    ) -> Step<bool> {
        let names_a_time = failure.retry_after_ms.is_some();
        let may_probe = self.waits_made >= TRIES_BEFORE_PROBING && !names_a_time;
        let is_up = may_probe && probe(world).await?;
        self.good_probes = if is_up { self.good_probes + 1 } else { 0 };
        let is_strained = failure.status.is_some_and(|status| STRAINED_STATUSES.contains(&status));
        let convincing =
            if is_strained { CONVINCING_PROBES_IF_STRAINED } else { CONVINCING_PROBES };
        if self.good_probes >= convincing {
            return Ok(false);
        }
        self.wait(world, failure).await?;
        Ok(true)
    }

    /// A server that refuses every request has something against the key or the settings, and no
    /// prompt is at fault. Returns whether that was so, and there is now a reason to ask again.
    pub async fn wait_if_all_is_refused(
        &mut self,
        world: &mut impl World,
        refusal: &Failure,
    ) -> Step<bool> {
        let waits_before = self.waits_made;
        while refusal.kind == FailureKind::Rejected && world.can_suspend() && !probe(world).await? {
            if world.fall_back()? {
                return Ok(true);
            }
            self.wait(world, refusal).await?;
        }
        Ok(self.waits_made > waits_before)
    }

    async fn wait(&mut self, world: &mut impl World, failure: &Failure) -> Step<()> {
        let limits = &world.state().configuration().limits;
        // The waits go on growing from those of the retries.
        let retries_made = if failure.kind == FailureKind::Transient { limits.retries } else { 0 };
        let first = Duration::from_millis(limits.retry_delay_ms);
        let own_delay = backoff(first, retries_made.saturating_add(self.waits_made));
        let own_delay =
            own_delay.max(backoff(SHORTEST_WAIT, self.waits_made)).min(LONGEST_OWN_WAIT);
        let named_delay = Duration::from_millis(failure.retry_after_ms.unwrap_or(0));
        self.waits_made = self.waits_made.saturating_add(1);
        let delay = own_delay.max(named_delay);
        suspend(world, SuspensionReason::Provider, &failure.message, Some(delay)).await
    }
}

async fn probe(world: &mut impl World) -> Step<bool> {
    // Some servers insist on these two.
    let is_optional = |extra: &Extra| ![Extra::Streaming, Extra::OutputLimit].contains(extra);
    let omits = world.extras().into_iter().filter(is_optional).collect();
    Ok(attempt(world, &Purpose { probe: true, omits, ..Purpose::default() }).await?.is_ok())
}
