//! The checks of a model call, of its retries, and of the compaction that it may give.

use anyhow::{Context, Result, bail, ensure};

use super::{Finished, Verifier, ensure_equal};
use crate::common::{json, text};
use crate::trace::content::{calls_of, text_of};
use crate::trace::{Compaction, InferEnd, InferStart, Purpose, Retry};

impl Verifier {
    pub(super) fn check_infer_start(&mut self, start: &InferStart) -> Result<()> {
        ensure_equal(
            "infer_start",
            start,
            &self.state.next_inference(start.purpose.clone()),
        )?;
        ensure!(
            !self.turn.is_closing,
            "the model is called after a call was left unrun"
        );
        ensure!(
            !self.turn.was_interrupted,
            "the model is called in a turn that has crashed"
        );
        ensure!(
            self.last_answer().is_none(),
            "the model is called after it has answered"
        );
        let is_in_turn = self.state.open_turn.is_some();
        ensure!(
            is_in_turn || start.purpose.summarize.is_some(),
            "a reply is asked for outside any turn"
        );

        // Budgets are checked between iterations, and not between the attempts of one.
        let follows_tools = self
            .turn
            .last_inference
            .as_ref()
            .is_some_and(|last| last.has_calls);
        if let Some(resource) = self.state.spent_budget().filter(|_| follows_tools) {
            bail!(
                "the model is called although the {} budget is spent",
                json::name(&resource)
            );
        }
        if !start.purpose.probe {
            self.check_repeat(&start.purpose)?;
        }
        self.turn.running_inference = Some(start.clone());
        Ok(())
    }

    /// A call that failed may be changed and made again, but only a retry or a suspension repeats it.
    fn check_repeat(&mut self, purpose: &Purpose) -> Result<()> {
        let is_allowed = std::mem::take(&mut self.turn.may_repeat);
        let is_same = self
            .turn
            .last_inference
            .as_ref()
            .is_some_and(|last| last.purpose == *purpose);
        let has_failed_so = self
            .last_failure()
            .is_some_and(|failure| failure.kind.is_outage());
        let is_in_turn = self.state.open_turn.is_some();
        ensure!(
            is_allowed || !(is_in_turn && is_same && has_failed_so),
            "a failed call is repeated with no retry"
        );
        if !is_allowed {
            self.turn.retries = 0;
        }
        Ok(())
    }

    pub(super) fn check_infer_end(&mut self, end: &InferEnd) -> Result<()> {
        let start = self
            .turn
            .running_inference
            .take()
            .context("infer_end has no infer_start")?;
        ensure_equal("infer_end.iteration", &end.iteration, &start.iteration)?;
        ensure_equal(
            "infer_end.summary",
            &end.summary,
            &start.purpose.summarize.is_some(),
        )?;
        ensure_equal("infer_end.tokens", &end.tokens, &end.usage.total())?;
        let text = text_of(&end.content);
        ensure!(
            text.starts_with(&end.response_preview),
            "infer_end.response_preview is not how the reply begins"
        );
        ensure_equal("infer_end.probe", &end.probe, &start.purpose.probe)?;
        if end.probe {
            self.turn.may_repeat = true;
            return Ok(());
        }
        match &end.error {
            None => self.turn.failures.clear(),
            Some(failure)
                if self
                    .last_failure()
                    .is_some_and(|last| last.message == failure.message) => {}
            Some(failure) => self.turn.failures.push(failure.clone()),
        }
        self.turn.last_inference = Some(Finished {
            purpose: start.purpose,
            stop_reason: end.stop_reason,
            text,
            has_calls: end.joins_history() && calls_of(&end.content).next().is_some(),
            failure: end.error.clone(),
        });
        Ok(())
    }

    pub(super) fn check_retry(&mut self, retry: &Retry) -> Result<()> {
        let failure = self.last_failure().filter(|_| !self.turn.may_repeat);
        let due = Retry {
            attempt: self.turn.retries + 1,
            max_attempts: self.state.configuration().limits.retries,
            delay_ms: retry.delay_ms,
            error: failure
                .context("a retry follows no failure")?
                .message
                .clone(),
        };
        ensure_equal("retry", retry, &due)?;
        ensure!(
            due.attempt <= due.max_attempts,
            "retry {} is over the limit",
            due.attempt
        );
        self.turn.retries = due.attempt;
        self.turn.may_repeat = true;
        Ok(())
    }

    pub(super) fn check_compaction(&self, compaction: &Compaction) -> Result<()> {
        if compaction.configured_by.is_some() {
            ensure_equal(
                "compaction.configured_by",
                &compaction.configured_by,
                &self.state.configured_by,
            )?;
        }
        let last = self.turn.last_inference.as_ref();
        let Some((last, plan)) =
            last.and_then(|last| Some((last, last.purpose.summarize.as_ref()?)))
        else {
            // An import may add one between turns.
            ensure!(
                self.state.open_turn.is_none(),
                "a compaction follows no call for a summary"
            );
            return Ok(());
        };
        let entries = self.state.history.entries();
        let kept = entries
            .get(plan.entries..)
            .context("more is summarised than there is")?;
        ensure_equal("compaction.reason", &compaction.reason, &plan.reason)?;
        ensure_equal("compaction.kept", &compaction.kept, &kept.len())?;
        let prompt = self.state.open_turn.map(|turn| turn.prompt_seq);
        let pinned = prompt.filter(|seq| {
            entries[..plan.entries]
                .iter()
                .any(|entry| entry.seq == *seq)
        });
        ensure_equal("compaction.pinned", &compaction.pinned, &pinned)?;
        let first_kept = kept.first().map(|entry| entry.seq);
        ensure_equal("compaction.kept_from", &compaction.kept_from, &first_kept)?;
        ensure!(
            compaction.fallback.is_some()
                || text::is_elision_of(&compaction.summary, last.text.trim()),
            "compaction.summary is not what the model wrote"
        );
        let said: Vec<_> = entries
            .iter()
            .flat_map(|entry| entry.item.prompts())
            .collect();
        let was_said = |prompt: &String| said.iter().any(|one| text::is_elision_of(prompt, one));
        ensure!(
            compaction.prompts.iter().all(was_said),
            "compaction.prompts has what no user said"
        );
        Ok(())
    }
}
