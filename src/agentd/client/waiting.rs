//! Waiting for a supervisor to do something.

use std::time::Duration;

use anyhow::Result;

use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::status::Status;
use crate::sys::stdio::note;

/// After this long, a wait says what it is for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Sends the request, and returns once `is_pending` is false or no supervisor is left.
pub async fn wait_while(
    folder: &Folder,
    request: Request,
    is_pending: impl Fn() -> bool,
) -> Result<()> {
    let mut subscription = Subscription::open(folder, request).await;
    let mut has_explained = false;
    while folder.is_alive() && is_pending() {
        match tokio::time::timeout(QUIET_WAIT, subscription.changed()).await {
            Ok(changed) => changed?,
            Err(_) if has_explained => {}
            Err(_) => {
                explain(folder);
                has_explained = true;
            }
        }
    }
    Ok(())
}

fn explain(folder: &Folder) {
    let Status {
        name,
        prompt,
        summary,
        ..
    } = Status::of_agent(folder);
    let what = match prompt {
        Some(_) => format!("{summary}. `agentd cancel {name}` ends its turn"),
        None => "its runner".into(),
    };
    note(format_args!("agentd: waiting for {name}: {what}"));
}
