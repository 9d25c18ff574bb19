//! `approve` and `deny`: answers the call that waits.

use anyhow::{Result, bail};

use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::report::Report;
use crate::runner::approval::{Answer, answer_file, describe, unrecorded_answer_file};
use crate::trace::{ToolCall, read};

/// Returns the call. With `call_id`, no other is answered. A stopped agent goes on at its next start.
pub async fn answer(
    folder: &Folder,
    is_approved: bool,
    reason: String,
    call_id: Option<&str>,
) -> Result<ToolCall> {
    folder.refuse_from_inside("answer for it")?;
    let trace = folder.trace();
    let standing = read::standing(&trace)?;
    let unrecorded = Report::open_question(folder).and_then(|question| question.call);
    let waiting = [
        standing.waiting_call.zip(Some(answer_file(&trace))),
        unrecorded.zip(Some(unrecorded_answer_file(&trace))),
    ];
    let is_meant = |call: &ToolCall| call_id.is_none_or(|id| id == call.call_id);
    let mut meant = waiting
        .into_iter()
        .flatten()
        .filter(|(call, _)| is_meant(call));
    let Some((call, file)) = meant.next() else {
        bail!(Refusal::Conflict(format!(
            "{} has no such call waiting for approval",
            folder.name
        )));
    };
    if let Some((other, _)) = meant.next() {
        let [first, second] =
            [call, other].map(|one| format!("{}: {}", one.call_id, describe(&one)));
        bail!(Refusal::Conflict(format!(
            "two calls wait for approval, so name one by its id\n{first}\n{second}"
        )));
    }
    let answer = Answer {
        turn: standing.totals.turns,
        call,
        is_approved,
        reason,
        has_expired: false,
    };
    answer.save(&file)?;
    Subscription::open(folder, Request::Look)
        .await
        .acknowledged()
        .await;
    Ok(answer.call)
}
