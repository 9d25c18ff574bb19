//! Waits out a provider that is down, a quota that is spent or a key that is bad, however long.
//!
//! No status or wording tells an outage from a refusal for sure. Taking one for the other would
//! spend the whole queue, or hold it for ever. So a request that nobody could dislike decides.

use std::time::Duration;

use super::attempts::{LONGEST_OWN_WAIT, attempt, backoff};
use super::{Step, World, suspend};
use crate::trace::{Extra, Failure, FailureKind, Purpose, Suspension, SuspensionReason};

const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// These are about the key, whatever the request.
const KEY_STATUSES: [u16; 2] = [401, 407];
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

/// Whether what looks like an outage may be a firewall, a filter or a crash that this request sets off.
pub fn may_be_refusal(failure: &Failure) -> bool {
    let is_ambiguous = |status| {
        !(300..400).contains(&status)
            && !KEY_STATUSES.contains(&status)
            && !STRAINED_STATUSES.contains(&status)
    };
    let may_pass = matches!(failure.kind, FailureKind::Transient | FailureKind::Access);
    may_pass && failure.retry_after_ms.is_none() && failure.status.is_some_and(is_ambiguous)
}

impl Outage {
    pub fn has_begun(&self) -> bool {
        self.waits_made > 0
    }

    /// Returns false if it is no outage after all: the server is up, and refuses this request.
    pub(super) async fn wait_for_next_try(
        &mut self,
        world: &mut impl World,
        failure: &Failure,
    ) -> Step<bool> {
        let names_a_time = failure.retry_after_ms.is_some();
        let may_probe = self.waits_made >= TRIES_BEFORE_PROBING && !names_a_time;
        let is_up = may_probe && probe(world).await?;
        self.good_probes = if is_up { self.good_probes + 1 } else { 0 };
        let is_strained = failure
            .status
            .is_some_and(|status| STRAINED_STATUSES.contains(&status));
        let convincing = if is_strained {
            CONVINCING_PROBES_IF_STRAINED
        } else {
            CONVINCING_PROBES
        };
        if self.good_probes >= convincing {
            return Ok(false);
        }
        self.wait(world, failure).await?;
        Ok(true)
    }

    pub(super) async fn wait(&mut self, world: &mut impl World, failure: &Failure) -> Step<()> {
        let limits = &world.state().configuration().limits;
        // The waits go on growing from those of the retries.
        let retries_made = if failure.kind == FailureKind::Transient {
            limits.retries
        } else {
            0
        };
        let first = Duration::from_millis(limits.retry_delay_ms);
        let (suspension, delay) = self.next_wait(failure, backoff(first, retries_made));
        suspend(world, suspension, Some(delay)).await
    }

    /// The event, and how long to wait after it. The waits double from `first`.
    pub fn next_wait(&mut self, failure: &Failure, first: Duration) -> (Suspension, Duration) {
        let own_delay = backoff(first.max(SHORTEST_WAIT), self.waits_made).min(LONGEST_OWN_WAIT);
        let named_delay = Duration::from_millis(failure.retry_after_ms.unwrap_or(0));
        self.waits_made = self.waits_made.saturating_add(1);
        let delay = own_delay.max(named_delay);
        let suspension = Suspension {
            reason: SuspensionReason::Provider,
            message: failure.message.clone(),
            until: jiff::Timestamp::now().checked_add(delay).ok(),
            call: None,
        };
        (suspension, delay)
    }
}

/// Whether the server takes a trivial request, with the user's settings and few of our extras.
pub(super) async fn probe(world: &mut impl World) -> Step<bool> {
    let all = world.extras();
    // Some servers insist on these two, and others refuse them.
    let is_optional = |extra: &Extra| ![Extra::Streaming, Extra::OutputLimit].contains(extra);
    let mut choices = vec![all.iter().copied().filter(is_optional).collect(), all];
    choices.dedup();
    for omits in choices {
        match attempt(
            world,
            &Purpose {
                probe: true,
                omits,
                ..Purpose::default()
            },
        )
        .await?
        {
            Ok(_) => return Ok(true),
            Err(failure) if failure.kind.is_outage() => break,
            Err(_) => {}
        }
    }
    Ok(false)
}
