//! Under `agentd`, a turn that pi has given up on for an outage waits, and pi is then told to go on.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::runner::Interruption;
use crate::runner::interrupts::Interrupts;
use crate::runner::outage::{Outage, may_be_refusal};
use crate::runner::session::Session;
use crate::trace::{Failure, Item, State};

/// The command of `gate.ts` that calls the model again, with nothing added to the history.
pub const GO_ON: &str = "/omni-agent-go-on";
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// pi cannot probe a server, so only time tells an outage from a request that always fails.
const LONGEST_DOUBT: Duration = Duration::from_secs(3600);

pub struct Waits {
    interrupts: Interrupts,
    outage: Outage,
    doubted_since: Option<Instant>,
}

/// Whether a model call is all that the open turn waits for, so that any pi can go on with it.
pub fn awaits_model(state: &State) -> bool {
    let has_answer = state.history.entries().last().is_some_and(|last| {
        matches!(last.item, Item::Reply { .. }) && last.item.exchanges().next().is_none()
    });
    state.turn_is_waiting()
        && state.open_turn.is_some_and(|turn| turn.has_called_model)
        && state.open_calls().next().is_none()
        && !has_answer
}

impl Waits {
    pub fn new(is_supervised: bool) -> Self {
        Self {
            interrupts: Interrupts::new(is_supervised),
            outage: Outage::default(),
            doubted_since: None,
        }
    }

    /// Returns whether this failure was one to wait after.
    pub async fn wait_after(&mut self, failure: &Failure, session: &mut Session) -> Result<bool> {
        self.doubted_since =
            may_be_refusal(failure).then(|| self.doubted_since.unwrap_or_else(Instant::now));
        let is_refused = self
            .doubted_since
            .is_some_and(|start| start.elapsed() > LONGEST_DOUBT);
        if !self.interrupts.is_supervised || !failure.kind.is_outage() || is_refused {
            return Ok(false);
        }
        let (suspension, delay) = self.outage.next_wait(failure, FIRST_WAIT);
        session.record(suspension)?;
        self.interrupts
            .wait(&session.control, session.state(), Some(delay))
            .await;
        Ok(true)
    }

    /// What signals ask of a turn that waits for the model.
    pub fn interruption(&self, session: &Session) -> Option<Interruption> {
        self.interrupts
            .pending(&session.control, session.state())
            .filter(|_| awaits_model(session.state()))
    }
}
