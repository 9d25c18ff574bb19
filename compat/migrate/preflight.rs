//! Resumes both runners on a copy of an agent's history, and compares what each would send.
//!
//! They run in a scratch home, with no tools, against the scripted model.

use std::io::{Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::plan::Plan;
use crate::compat::parity::allowed::{self, Judgement, Scope};
use crate::compat::parity::sandbox::{Sandbox, Stage};
use crate::compat::pi::message;
use crate::driver::Driver;
use crate::trace::{Kind, read};

const PROBE: &str = "This is a check before a change of runner.";

/// Returns a few words on what was found to be the same.
pub async fn compare(trace: &Path, plan: &Plan) -> Result<String> {
    // One copy serves both, as the agent may be in mid-turn.
    let mut copy = tempfile::NamedTempFile::new()?;
    let mut source = std::fs::File::open(trace)?;
    source.seek(SeekFrom::Start(read::live_start(trace, None)?))?;
    std::io::copy(&mut source, &mut copy)?;

    let ours = sent_by(None, copy.path(), plan)
        .await
        .context("agent could not resume its history")?;
    let pi = plan.setup.variable("PI_COMMAND").unwrap_or("pi");
    let theirs = sent_by(Some(pi), copy.path(), plan)
        .await
        .context("pi could not resume its history")?;
    let count = ours["requests"][0]["messages"]
        .as_array()
        .map_or(0, Vec::len);
    let Judgement { difference, used } =
        allowed::judge(ours, theirs, allowed::rules(Scope::History));
    if let Some(difference) = difference {
        bail!("agent (-) and pi (+) would not send the same history:\n{difference}");
    }
    let allowed = if used.is_empty() {
        String::new()
    } else {
        format!(" (allowed: {})", used.join(", "))
    };
    Ok(format!(
        "both runners send the same {}{allowed}",
        crate::common::text::count(count.saturating_sub(1) as u64, "message")
    ))
}

async fn sent_by(pi: Option<&str>, trace: &Path, plan: &Plan) -> Result<Value> {
    let stage = Stage {
        api: message::api_of(&plan.model.api),
        model: plan.model.id.clone(),
        thinking: plan.thinking.into(),
        images: plan.entry.images == Some(true),
        tools: "none".into(),
        // Large enough that neither compacts.
        window: 1 << 30,
    };
    let mut sandbox = Sandbox::new(stage, &json!({}))?;
    if let Some(path) = plan.setup.variable("PATH") {
        sandbox.search_path = path.into();
    }
    std::fs::copy(trace, sandbox.trace())?;
    let (mut driver, _) =
        Driver::start(pi.map_or_else(|| sandbox.agent(), |pi| sandbox.pi_runner(pi))?)
            .await
            .map_err(|error| sandbox.explain(error))?;
    driver.prompt(PROBE.into());
    let mut verdict = None;
    while !driver.is_idle()
        && let Some((event, _)) = driver.next().await
    {
        if let Kind::Result(result) = event.kind {
            verdict = result.error;
        }
    }
    driver.stop().await?;
    let Some(received) = sandbox.model.last_received()? else {
        return Err(sandbox.explain(anyhow::anyhow!(
            "no request was made: {}",
            verdict.unwrap_or_default()
        )));
    };
    Ok(json!({"requests": [{"messages": received.messages}], "api": sandbox.stage.api}))
}
