//! `on_turn_end` and `on_approval` commands. They are started and then left alone, so none can hold up the agent.

use std::process::Command;

use anyhow::Result;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::ledger;
use crate::agentd::store::spec::Spec;
use crate::sys::memory;
use crate::sys::process::{self, Pid};
use crate::sys::signals::Signal;
use crate::sys::stdio::note;
use crate::trace::{Event, Kind};

/// Past this many at once, the oldest has hung.
const MOST_RUNNING: usize = 32;

#[derive(Default)]
pub struct Hooks {
    pub running: Vec<Pid>,
}

impl Hooks {
    /// For a `result`, or the `suspension` of a call that waits for approval.
    pub fn announce(&mut self, folder: &Folder, event: &Event) {
        if let Err(error) = self.start(folder, event) {
            note(format_args!(
                "agentd: {}: the command for a {}: {error:#}",
                folder.name,
                event.kind.name()
            ));
        }
    }

    fn start(&mut self, folder: &Folder, event: &Event) -> Result<()> {
        let spec = Spec::read(folder)?;
        let script = match event.kind {
            Kind::Result(_) => &spec.supervision.on_turn_end,
            _ => &spec.supervision.on_approval,
        };
        let Some(script) = script else { return Ok(()) };
        let label = ledger::label_of_recent(&folder.inbox(), event.turn.unwrap_or(0))?;
        let input = memory::file_with(&ledger::labelled(&crate::common::json::line(event), label))?;
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(spec.cwd()?)
            .env("AGENT_NAME", &folder.name);
        let child = process::detach(command.stdin(input).stdout(std::io::stderr())).spawn()?;
        self.running.push(Pid::from_raw(child.id() as i32));
        if self.running.len() > MOST_RUNNING {
            process::signal_session(self.running.remove(0), Signal::SIGKILL);
        }
        Ok(())
    }
}
