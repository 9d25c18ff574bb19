//! Holds the queue back after an outage has failed a turn, since the next would fail too.
//!
//! Only other runners need this. Ours waits out an outage inside the turn.

use std::time::Duration;

use jiff::Timestamp;

use crate::agentd::store::report::Parked;
use crate::trace::{FailureKind, TurnResult};

const FIRST_PARK: Duration = Duration::from_secs(15);
/// Each try costs a prompt, so tries are rare.
const LONGEST_PARK: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Parking {
    parked: Option<Parked>,
    outages_in_a_row: u32,
}

impl Parking {
    pub fn current(&self) -> Option<&Parked> {
        self.parked
            .as_ref()
            .filter(|parked| parked.until > Timestamp::now())
    }

    pub fn note_result(&mut self, result: &TurnResult) {
        if !result.error_kind.is_some_and(FailureKind::is_outage) {
            self.outages_in_a_row = 0;
            return;
        }
        let growth = 4_u32.saturating_pow(self.outages_in_a_row);
        let own_time = Timestamp::now() + LONGEST_PARK.min(FIRST_PARK.saturating_mul(growth));
        let until = match result.retry_at {
            Some(named) if self.outages_in_a_row == 0 => named,
            // A provider whose time has proved too early once is not taken at its word again.
            Some(named) => named.max(own_time),
            None => own_time,
        };
        self.outages_in_a_row += 1;
        self.parked = Some(Parked {
            until,
            reason: result.text().into(),
        });
    }
}
