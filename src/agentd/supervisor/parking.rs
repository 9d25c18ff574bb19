//! Holds the queue back when the next prompt would fail just as the last one did.

use std::time::Duration;

use jiff::Timestamp;

use crate::agentd::store::report::Parked;
use crate::trace::{FailureKind, TurnResult};

const FIRST_PARK: Duration = Duration::from_secs(15);
const LONGEST_PARK: Duration = Duration::from_secs(3600);
/// After this many refusals in a row, the cause is hardly the prompts.
const SUSPICIOUS_FAILURES: u32 = 3;

#[derive(Default)]
pub struct Parking {
    parked: Option<Parked>,
    /// Turns in a row that the provider has failed.
    failures: u32,
}

impl Parking {
    pub fn current(&self) -> Option<&Parked> {
        self.parked.as_ref().filter(|parked| parked.until > Timestamp::now())
    }

    pub fn note_result(&mut self, result: &TurnResult) {
        self.failures = if result.error_kind.is_some() { self.failures + 1 } else { 0 };
        let is_outage = result.error_kind.is_some_and(FailureKind::is_outage);
        if !is_outage && self.failures < SUSPICIOUS_FAILURES {
            return;
        }
        let growth = 4_u32.pow((self.failures - 1).min(8));
        let own_time = Timestamp::now() + LONGEST_PARK.min(FIRST_PARK * growth);
        let until = match result.retry_at {
            Some(named) if self.failures == 1 => named,
            // A provider whose time has proved too early once is not taken at its word again.
            Some(named) => named.max(own_time),
            None => own_time,
        };
        self.parked = Some(Parked { until, reason: result.text().into() });
    }
}
