//! When a server refuses a request for a reason that we do not know, this finds one that it takes.
//!
//! Each step of a ladder leaves out one thing more. When a request goes through, only its last step is
//! kept, as that is the one known to have helped. If an earlier one was needed too, the next request
//! is refused, and its ladder ends there.

use super::attempts::{Reply, call_model_unless};
use super::{Step, World, learning, refusal};
use crate::trace::{Extra, Failure, Purpose, Withdrawal};

#[derive(Clone, PartialEq)]
pub enum Rung {
    /// The same again. Without this, a refusal by chance would be blamed on the next step.
    Repeat,
    Omit(Extra),
    Withdraw(Vec<Withdrawal>),
}

impl Rung {
    fn is_named_by(&self, failure: &Failure) -> bool {
        let names: &[&str] = match self {
            Self::Omit(extra) => extra.names(),
            Self::Withdraw(withdrawals) => match withdrawals[..] {
                [Withdrawal::Images(_)] => &["image", "multimodal", "content must be a string"],
                [Withdrawal::Reasoning] => &["signature", "encrypted", "reasoning item"],
                _ => &[],
            },
            Self::Repeat => &[],
        };
        let message = failure.message.to_lowercase();
        names.iter().any(|name| message.contains(name))
    }
}

/// All that the request has and could do without, while it keeps every message.
fn rungs(world: &impl World) -> Vec<Rung> {
    let mut rungs: Vec<Rung> = world.extras().into_iter().map(Rung::Omit).collect();
    let history = &world.state().history;
    if history.has_reasoning() {
        rungs.push(Rung::Withdraw(vec![Withdrawal::Reasoning]));
    }
    if history.has_images() {
        rungs.push(Rung::Withdraw(vec![refusal::images()]));
    }
    rungs
}

pub fn whole(world: &impl World) -> Vec<Rung> {
    [vec![Rung::Repeat], rungs(world)].concat()
}

/// The steps that leave out what the failure names.
pub fn named_by(world: &impl World, failure: &Failure) -> Vec<Rung> {
    rungs(world)
        .into_iter()
        .filter(|rung| rung.is_named_by(failure))
        .collect()
}

/// The reply, or an outage that cut the search short. `None` if every step is refused.
pub async fn climb(
    world: &mut impl World,
    ladder: &[Rung],
    refusal: &Failure,
) -> Step<Option<Result<Reply, Failure>>> {
    // The refusal may look like an outage, and is not to be waited out at each step.
    let is_refused = |_: &_, failure: &Failure| failure.status == refusal.status;
    for (index, rung) in ladder.iter().enumerate() {
        match call_model_unless(world, &purpose_of(&ladder[..=index]), is_refused).await? {
            Ok(reply) => {
                // The fold has already kept a withdrawal.
                if let Rung::Omit(extra) = rung {
                    learning::refusal_of(world, *extra)?;
                }
                return Ok(Some(Ok(reply)));
            }
            Err(failure) if failure.kind.is_outage() && failure.status != refusal.status => {
                return Ok(Some(Err(failure)));
            }
            Err(_) => {}
        }
    }
    Ok(None)
}

fn purpose_of(steps: &[Rung]) -> Purpose {
    let mut purpose = Purpose::default();
    for step in steps {
        purpose.provisional.append(&mut purpose.without);
        match step {
            Rung::Repeat => {}
            Rung::Omit(extra) => purpose.omits.push(*extra),
            Rung::Withdraw(withdrawals) => purpose.without = withdrawals.clone(),
        }
    }
    purpose
}
