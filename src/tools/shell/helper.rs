//! Programs that the user has named, such as hooks and servers. They run outside the sandbox, and
//! like commands they never outlive the runner.

use std::io::{self, PipeReader};
use std::process::Command;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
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

async fn read(reader: PipeReader, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut limited = receiver(reader)?.take(MOST_OUTPUT_BYTES + 1);
    limited.read_to_end(bytes).await?;
    if limited.limit() == 0 {
        let mebibytes = MOST_OUTPUT_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it printed more than {mebibytes} MiB"
        )));
    }
    Ok(())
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
        let stdin = memory::file_with(input)?;
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        command.stdin(stdin).stdout(stdout_end).stderr(stderr_end);
        let mut helper = self.start_helper(command)?;

        let mut outputs = [Vec::new(), Vec::new()];
        let [out, err] = &mut outputs;
        let code = {
            let reading = async { tokio::try_join!(read(stdout, out), read(stderr, err)) };
            let mut reading = std::pin::pin!(reading.fuse());
            let exit = tokio::time::timeout(limit, process::exit_code(helper.leader));
            let code = tokio::select! {
                code = exit => code,
                Err(error) = &mut reading => return Err(error),
            };
            let late = |_| io::Error::other(format!("it did not end within {limit:?}"));
            let code = code.map_err(late)??;
            if !reading.is_terminated()
                && let Ok(Err(error)) = tokio::time::timeout(DRAIN, reading).await
            {
                return Err(error);
            }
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
