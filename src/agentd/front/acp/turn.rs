//! One prompt of a client's, from the queue to its stop reason.

use std::pin::pin;

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SessionNotification, StopReason,
};
use anyhow::{Context, Result, bail};

use super::sessions::Session;
use super::updates::{self, Updates};
use super::{Connection, content};
use crate::agentd::client::feed::Feed;
use crate::agentd::client::{answers, approval, mail};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::{Queue, ledger};
use crate::agentd::store::spec::Spec;
use crate::common::jsonl::Backward;
use crate::trace::{Event, Kind, Outcome, Resource, Suspension, ToolCall};

const ALLOW: &str = "allow";

struct Turn<'a> {
    folder: &'a Folder,
    client: &'a Connection,
    updates: Updates,
    n: u64,
    /// Others may send prompts to this agent too.
    is_running: bool,
    asked_about: Option<String>,
    stop_reason: Option<StopReason>,
}

pub async fn run(
    session: Session,
    prompt: Vec<ContentBlock>,
    client: &Connection,
) -> Result<StopReason> {
    let folder = &session.folder;
    let end = Backward::open(&folder.trace(), None)?.offset();
    let mut feed = Feed::open(folder, end).await?;
    let mut turn = Turn {
        folder,
        client,
        updates: Updates::new(Spec::read(folder)?.cwd()?, false),
        n: mail::send(folder, content::prompt(prompt)?, false, None).await?,
        is_running: false,
        asked_about: None,
        stop_reason: None,
    };
    let mut ignore = drop;
    let mut answered = pin!(answers::wait(folder, turn.n, &mut ignore));
    let mut is_cancelled = false;
    let answer = loop {
        tokio::select! {
            biased;
            () = session.cancel.cancelled(), if !is_cancelled => {
                is_cancelled = true;
                mail::cancel(folder, Some(turn.n)).await?;
            }
            event = feed.next() => turn.take(event?.context("the agent has been removed")?)?,
            answer = &mut answered => break answer?,
        }
    };
    while let Some(event) = feed.next_recorded()? {
        turn.take(event)?;
    }
    Ok(match (answer.outcome, turn.stop_reason) {
        _ if is_cancelled => StopReason::Cancelled,
        (Outcome::Completed | Outcome::Yielded, _) => StopReason::EndTurn,
        (Outcome::Cancelled, _) => StopReason::Cancelled,
        (_, Some(reason)) => reason,
        (_, None) => bail!(answer.error.unwrap_or_default()),
    })
}

impl Turn<'_> {
    fn take(&mut self, event: Event) -> Result<()> {
        if let Kind::AgentStart(_) = event.kind {
            let label = ledger::label_of_recent(&self.folder.inbox(), event.turn.unwrap_or(0))?;
            self.is_running = label.is_some_and(|label| label.n == self.n);
        }
        // A question that is not recorded may come before the turn that it holds up.
        let is_question = event.seq.is_none() && matches!(event.kind, Kind::Suspension(_));
        if !(self.is_running || is_question && self.is_dispatched()?) {
            return Ok(());
        }
        tell(self.folder, self.client, &mut self.updates, &event.kind)?;
        match event.kind {
            Kind::Suspension(Suspension {
                call: Some(call),
                message,
                ..
            }) => self.ask(call, &message)?,
            Kind::Gate(_) => self.asked_about = None,
            Kind::InferEnd(end) => {
                let has_refused = end.stop_reason == crate::trace::StopReason::Refusal;
                self.stop_reason = has_refused.then_some(StopReason::Refusal);
            }
            Kind::Exhausted(spent) if spent.resource == Resource::Output => {
                self.stop_reason = Some(StopReason::MaxTokens);
            }
            Kind::Exhausted(spent) if spent.resource == Resource::Iterations => {
                self.stop_reason = Some(StopReason::MaxTurnRequests);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_dispatched(&self) -> Result<bool> {
        let dispatched = Queue::read(&self.folder.inbox())?.dispatched;
        Ok(dispatched.is_some_and(|sent| sent.n == self.n))
    }

    /// The answer may also come from elsewhere, so nothing waits for the client's.
    fn ask(&mut self, call: ToolCall, reason: &str) -> Result<()> {
        if self.asked_about.replace(call.call_id.clone()).as_ref() == Some(&call.call_id) {
            return Ok(());
        }
        let options = vec![
            PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce),
            PermissionOption::new("reject", "Reject", PermissionOptionKind::RejectOnce),
        ];
        let question = RequestPermissionRequest::new(
            self.folder.name.clone(),
            updates::as_asked(&call, reason),
            options,
        );
        let sent = self.client.send_request(question);
        let folder = self.folder.clone();
        Ok(self.client.spawn(async move {
            let outcome = sent.block_task().await.map(|response| response.outcome);
            if matches!(outcome, Ok(RequestPermissionOutcome::Cancelled)) {
                // That is no answer. The client's cancel ends the question if it is this turn's.
                return Ok(());
            }
            let is_allowed = matches!(outcome, Ok(RequestPermissionOutcome::Selected(chosen)) if &*chosen.option_id.0 == ALLOW);
            let _ = approval::answer(&folder, is_allowed, String::new(), Some(&call.call_id)).await;
            Ok(())
        })?)
    }
}

/// Tells the client the whole conversation so far.
pub async fn replay(folder: &Folder, client: &Connection) -> Result<()> {
    let mut updates = Updates::new(Spec::read(folder)?.cwd()?, true);
    let mut feed = Feed::open(folder, 0).await?;
    while let Some(event) = feed.next_recorded()? {
        tell(folder, client, &mut updates, &event.kind)?;
    }
    Ok(())
}

fn tell(folder: &Folder, client: &Connection, updates: &mut Updates, kind: &Kind) -> Result<()> {
    for update in updates.of(kind) {
        client.send_notification(SessionNotification::new(folder.name.clone(), update))?;
    }
    Ok(())
}
