//! Decides whether an answer ends the turn: it must fit any schema, and pass any `Stop` hooks.

use super::{Step, World, add_messages, flaws, stop_if_interrupted};
use crate::trace::Ending;

const MOST_MISFITS: u32 = 3;

#[derive(Default)]
pub struct Judge {
    misfits: u32,
    has_objected: bool,
}

impl Judge {
    /// `None` if the model has been told to go on.
    pub async fn judge(&mut self, world: &mut impl World, answer: String) -> Step<Option<Ending>> {
        let fitted = match world.fit_answer(&answer) {
            Ok(fitted) => fitted,
            Err(problem) => {
                let words = format!(
                    "That answer does not fit the schema: {problem}. Reply with only JSON that fits."
                );
                world.record(flaws::note(&words))?;
                self.misfits += 1;
                let failure =
                    || Ending::rejected(format!("the answer does not fit the schema: {problem}"));
                return Ok((self.misfits > MOST_MISFITS).then(failure));
            }
        };
        let review = world.review_answer(&fitted, self.has_objected).await;
        let Some(reason) = review.objection else {
            return Ok(Some(Ending::Completed(fitted)));
        };
        self.has_objected = true;
        if !add_messages(world, &review.messages)? {
            let words = format!("A hook says that the task is not done: {reason}");
            world.record(flaws::note(&words))?;
        }
        stop_if_interrupted(world)?;
        Ok(None)
    }
}
