//! One process's stretch of a trace. Each event is appended first and printed second.

use std::rc::Rc;

use anyhow::Result;

use super::control::{Control, ExitCause, Requests};
use super::printer::Printer;
use crate::common::secrets::Secrets;
use crate::trace::{Ending, Kind, Log, Outcome, SessionStart, Shutdown, State};

pub struct Session {
    pub control: Control,
    pub printer: Rc<Printer>,
    log: Log,
}

impl Session {
    pub fn new(control: Control, printer: Printer, log: Log) -> Self {
        Self {
            control,
            printer: Rc::new(printer),
            log,
        }
    }

    /// Keeps these keys out of all that is recorded or printed from now on.
    pub fn mask(&mut self, secrets: &Secrets) {
        self.log.mask(secrets.clone());
        self.printer.mask(secrets.clone());
    }

    /// Records the first event, and ends a turn that an earlier process left open unless it goes on.
    pub fn begin(&mut self, start: SessionStart) -> Result<()> {
        let continues_turn = start.continues_turn;
        self.record(SessionStart {
            repaired_bytes: self.log.repaired_bytes(),
            ..start
        })?;
        if continues_turn {
            Ok(())
        } else {
            self.end_turn(Ending::Crashed)
        }
    }

    pub fn secrets(&self) -> &Secrets {
        self.log.secrets()
    }

    pub fn state(&self) -> &State {
        self.log.state()
    }

    pub fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        self.log
            .record_with(kind.into(), |event, line| self.printer.event(event, line))
    }

    /// Ends the open turn, if there is one.
    pub fn end_turn(&mut self, ending: Ending) -> Result<()> {
        for kind in self.state().closing(ending) {
            self.record(kind)?;
        }
        Ok(())
    }

    /// Ends stdin mode, and returns the exit status.
    pub async fn shut_down(mut self) -> Result<u8> {
        let cause = self.control.forget_steering();
        let reason = match cause {
            None => "eof",
            Some(ExitCause::Terminated) => "SIGTERM",
            Some(ExitCause::HungUp) => "SIGHUP",
            Some(ExitCause::Abandoned) => "abandoned",
        };
        self.record(Shutdown {
            reason: reason.into(),
        })?;
        self.flush().await?;
        Ok(cause.map_or(0, ExitCause::status))
    }

    /// Ends a one-shot run, which has no outcome if a signal came before its turn.
    pub async fn finish_once(self, outcome: Option<Outcome>) -> Result<u8> {
        let outcome = outcome.unwrap_or(Outcome::Cancelled);
        self.control.forget_steering();
        self.flush().await?;
        Ok(match self.control.requests().exit {
            Some(cause @ ExitCause::HungUp) if outcome == Outcome::Cancelled => cause.status(),
            _ => outcome.exit_status(),
        })
    }

    /// A slow reader, such as a pager, may take its time until a signal says otherwise.
    async fn flush(&self) -> Result<()> {
        let stdout = &self.control.stdout;
        self.control.unless(Requests::is_stop, stdout.flush()).await;
        stdout.finish().await
    }
}
