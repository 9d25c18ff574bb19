//! One process's stretch of a trace. Each event is appended first and printed second.

use std::rc::Rc;

use anyhow::Result;

use super::host::{Exit, Host};
use super::printer::Printer;
use crate::trace::{Ending, Kind, Log, Outcome, SessionStart, Shutdown, State};

pub struct Session {
    pub host: Host,
    pub printer: Rc<Printer>,
    log: Log,
}

impl Session {
    pub fn start(host: Host, printer: Printer, log: Log, start: SessionStart) -> Result<Self> {
        let start = SessionStart { repaired_bytes: log.repaired_bytes(), ..start };
        let mut session = Self { host, printer: Rc::new(printer), log };
        session.record(start)?;
        session.end_turn(Ending::Crashed)?;
        Ok(session)
    }

    pub fn state(&self) -> &State {
        self.log.state()
    }

    pub fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        self.log.record_with(kind.into(), |event, line| self.printer.event(event, line))
    }

    /// Ends the open turn, if there is one.
    pub fn end_turn(&mut self, ending: Ending) -> Result<()> {
        self.state().closing(ending).into_iter().try_for_each(|kind| self.record(kind))
    }

    /// Ends stdin mode, and returns the exit status.
    pub async fn shut_down(mut self) -> Result<u8> {
        let (reason, status) = match self.host.forget_steering() {
            None => ("eof", 0),
            Some(Exit::Terminated) => ("SIGTERM", 0),
            Some(Exit::HungUp) => ("SIGHUP", 129),
            Some(Exit::Abandoned) => ("abandoned", 1),
        };
        self.record(Shutdown { reason: reason.into() })?;
        self.flush().await.map(|()| status)
    }

    /// Ends a one-shot run, which has no outcome if a signal came before its turn.
    pub async fn finish_once(self, outcome: Option<Outcome>) -> Result<u8> {
        let interrupted =
            if self.host.asked().cancel { Outcome::Cancelled } else { Outcome::Completed };
        self.host.forget_steering();
        self.flush().await.map(|()| outcome.unwrap_or(interrupted).exit_status())
    }

    /// A slow reader, such as a pager, may take its time until a signal says otherwise.
    async fn flush(&self) -> Result<()> {
        self.host
            .unless(|asked| asked.cancel || asked.exit.is_some(), self.host.stdout.flush())
            .await;
        self.host.stdout.finish().await
    }
}
