//! Holds a turn back while the last 24 hours have cost all that they may.

use jiff::Timestamp;

use super::{Step, World, suspend};
use crate::trace::{Ending, Resource, Suspension, SuspensionReason};

/// Returns an ending if the turn cannot wait.
pub async fn wait_for_room(world: &mut impl World) -> Step<Option<Ending>> {
    while let Some(until) = world.day_is_spent_until()? {
        if !world.can_suspend() {
            return Ok(Some(Ending::Exhausted(Resource::DailyCost)));
        }
        let suspension = Suspension {
            reason: SuspensionReason::Budget,
            message: "max_cost_cents_per_day is spent".into(),
            until: Some(until),
            call: None,
        };
        let delay = until.duration_since(Timestamp::now()).try_into();
        suspend(world, suspension, Some(delay.unwrap_or_default())).await?;
        // The wait is not the turn's time.
        world.start_clock();
    }
    Ok(None)
}
