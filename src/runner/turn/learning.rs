//! Records what a server's answers reveal about it.

use anyhow::Result;

use super::World;
use crate::trace::{Extra, Learned};

pub fn window(world: &mut impl World, tokens: u64) -> Result<()> {
    update(world, |learned| learned.context_window = Some(tokens))
}

pub fn refusal_of(world: &mut impl World, extra: Extra) -> Result<()> {
    update(world, |learned| learned.omits.push(extra))
}

/// A cap may have been due to a low balance. Once it cuts a reply, a longer one is worth a new try.
pub fn cut_reply(world: &mut impl World) -> Result<()> {
    update(world, |learned| {
        learned.omits.retain(|extra| extra.output_cap().is_none())
    })
}

fn update(world: &mut impl World, change: impl FnOnce(&mut Learned)) -> Result<()> {
    let known = world.state().learned_here();
    let mut learned = known.clone();
    change(&mut learned);
    if learned == known {
        Ok(())
    } else {
        world.record(learned)
    }
}
