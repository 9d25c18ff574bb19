//! Programs that the user has named, such as hooks and servers. They run outside the sandbox, and
//! like commands they never outlive the runner.

use std::io::{self, PipeReader, Seek, Write};
use std::process::Command;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{DRAIN, Shell};
use crate::common::text;
use crate::sys::memory;
use crate::sys::process::{self, Pid};

const MOST_OUTPUT_BYTES: u64 = 4 << 20;

/// Dropping it kills its whole session, unless it has ended by itself.
pub struct Helper {
    leader: Pid,
    shell: Shell,
    has_exited: bool,
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn receiver(reader: PipeReader) -> io::Result<pipe::Receiver> {
    pipe::Receiver::from_owned_fd(reader.into())
}

impl Shell {
    pub fn start_helper(&self, command: Command) -> io::Result<Helper> {
        let leader = self.0.borrow_mut().sessions.spawn(command)?;
        Ok(Helper {
            leader,
            shell: self.clone(),
            has_exited: false,
        })
    }

    /// Runs it to its end, with this on its stdin.
    pub async fn run_helper(
        &self,
        mut command: Command,
        input: &[u8],
        limit: Duration,
    ) -> io::Result<Finished> {
        // A file, unlike a pipe, takes the input whether or not the program reads it.
        let mut stdin = memory::file("input")?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        command.stdin(stdin).stdout(stdout_end).stderr(stderr_end);
        let mut helper = self.start_helper(command)?;

        let mut outputs = [Vec::new(), Vec::new()];
        let [out, err] = &mut outputs;
        let mut stdout = receiver(stdout)?.take(MOST_OUTPUT_BYTES);
        let mut stderr = receiver(stderr)?.take(MOST_OUTPUT_BYTES);
        let code = {
            let reading = async { tokio::join!(stdout.read_to_end(out), stderr.read_to_end(err)) };
            let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
            let read_for_ever = async {
                reading.as_mut().await;
                std::future::pending().await
            };
            let code = tokio::select! {
                code = tokio::time::timeout(limit, process::exit_code(helper.leader)) => code,
                never = read_for_ever => never,
            };
            let late = |_| io::Error::other(format!("it did not end within {limit:?}"));
            let code = code.map_err(late)??;
            let _ = tokio::time::timeout(DRAIN, reading).await;
            code
        };
        helper.has_exited = true;
        let [stdout, stderr] = outputs.map(text::decode);
        Ok(Finished {
            code,
            stdout,
            stderr,
        })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if !self.has_exited {
            process::kill_sessions(&[self.leader].into());
        }
        self.shell.0.borrow_mut().sessions.finish(self.leader);
    }
}
