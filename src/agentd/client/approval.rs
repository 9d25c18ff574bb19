//! `approve` and `deny`: answers the call that waits.

use anyhow::{Result, bail};

use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::report::Report;
use crate::runner::approval::Answer;
use crate::trace::{ToolCall, read};

/// Returns the call. With `call_id`, no other is answered. A stopped agent goes on at its next start.
pub async fn answer(
    folder: &Folder,
    is_approved: bool,
    reason: String,
    call_id: Option<&str>,
) -> Result<ToolCall> {
    folder.refuse_from_inside("answer for it")?;
    let standing = read::standing(&folder.trace())?;
    let is_meant = |call: &ToolCall| call_id.is_none_or(|id| id == call.call_id);
    let unrecorded = Report::open_question(folder).and_then(|question| question.call);
    let Some(call) = standing
        .waiting_call
        .into_iter()
        .chain(unrecorded)
        .find(is_meant)
    else {
        bail!(Refusal::Conflict(format!(
            "{} has no such call waiting for approval",
            folder.name
        )));
    };
    let answer = Answer {
        turn: standing.totals.turns,
        call,
        is_approved,
        reason,
        has_expired: false,
    };
    answer.save(&folder.trace())?;
    Subscription::open(folder, Request::Look)
        .await
        .acknowledged()
        .await;
    Ok(answer.call)
}
