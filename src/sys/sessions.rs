//! Runs each command in a session of its own, and sees that none outlives this process.
//!
//! A session's id is its leader's pid. A leader that has exited is left unreaped for as long as its
//! session has other members, so the id cannot pass to a stranger whom we would then kill.

use std::collections::HashSet;
use std::io;
use std::process::Command;

use super::process::{self, Pid};
use super::sweeper::Sweeper;

#[derive(Default)]
pub struct Sessions {
    sweeper: Option<Sweeper>,
    running: HashSet<Pid>,
    /// Those whose leader has exited, and which may still have background jobs.
    finished: HashSet<Pid>,
}

impl Sessions {
    /// Returns the leader. Await its [`process::exit_code`], and then call [`Sessions::finish`].
    pub fn spawn(&mut self, mut command: Command) -> io::Result<Pid> {
        process::detach(&mut command);
        self.live_sweeper()?.add_on_spawn(&mut command)?;
        let leader = match command.spawn() {
            Ok(child) => Pid::from_raw(child.id() as i32),
            Err(error) => {
                // The child added itself before it failed, and its pid is now free for anyone.
                let _ = self.replace_sweeper();
                return Err(error);
            }
        };
        self.running.insert(leader);
        // The shell takes longer than this to start, so it costs the call nothing.
        self.forget_empty();
        Ok(leader)
    }

    pub fn finish(&mut self, leader: Pid) {
        self.running.remove(&leader);
        self.finished.insert(leader);
    }

    pub fn forget_empty(&mut self) {
        if self.finished.is_empty() {
            return;
        }
        let in_use = process::sessions_with_followers();
        for leader in self.finished.extract_if(|leader| !in_use.contains(leader)) {
            if let Some(sweeper) = &mut self.sweeper {
                // A sweeper that has died is replaced at the next spawn.
                let _ = sweeper.remove(leader);
            }
            process::reap_exited(leader);
        }
    }

    fn live_sweeper(&mut self) -> io::Result<&mut Sweeper> {
        if !self.sweeper.as_mut().is_some_and(Sweeper::is_alive) {
            self.replace_sweeper()?;
        }
        Ok(self.sweeper.as_mut().ok_or(io::ErrorKind::NotFound)?)
    }

    fn replace_sweeper(&mut self) -> io::Result<()> {
        let mut sweeper = Sweeper::start()?;
        for leader in self.running.union(&self.finished) {
            sweeper.add(*leader)?;
        }
        if let Some(old) = self.sweeper.replace(sweeper) {
            old.dismiss();
        }
        Ok(())
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        let all: HashSet<Pid> = self.running.union(&self.finished).copied().collect();
        process::kill_sessions(&all);
        if let Some(sweeper) = self.sweeper.take() {
            sweeper.dismiss();
        }
        for leader in all {
            process::reap_exited(leader);
        }
    }
}
