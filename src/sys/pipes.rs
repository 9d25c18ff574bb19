//! A child that reads bytes and writes lines, neither of which can block the other.

use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::process::{self, Pid};
use super::signals::Signal;
use crate::common::frames::{Frame, Frames, MAX_EVENT};

/// How long to read on after the child's exit, in case a stray child holds its stdout.
const DRAIN: Duration = Duration::from_millis(100);

pub struct Pipes {
    child: Child,
    stdin: Option<ChildStdin>,
    unsent: Bytes,
    is_input_over: bool,
    lines: Frames<ChildStdout>,
}

impl Pipes {
    /// The command must leave our process group, so that no signal from our terminal reaches it.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let program = command.get_program().display().to_string();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = tokio::process::Command::from(command)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let lines = Frames::new(child.stdout.take().context("no stdout")?, b'\n', MAX_EVENT);
        Ok(Self {
            stdin: child.stdin.take(),
            child,
            unsent: Bytes::new(),
            is_input_over: false,
            lines,
        })
    }

    /// `None` once it has been reaped, so a signal never hits a reused pid.
    pub fn pid(&self) -> Option<Pid> {
        process::pid_of(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self.pid().map(|pid| nix::sys::signal::kill(pid, signal));
    }

    /// The bytes are written while [`Pipes::next_line`] is awaited.
    pub fn send(&mut self, bytes: Vec<u8>) {
        self.unsent = if self.unsent.is_empty() {
            bytes.into()
        } else {
            [&self.unsent, &bytes[..]].concat().into()
        };
    }

    /// Closes stdin once all that was sent has been written.
    pub fn end_input(&mut self) {
        self.is_input_over = true;
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// `None` when the child has exited or closed its stdout. Dropping this future loses nothing.
    pub async fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            if self.is_input_over && self.unsent.is_empty() {
                self.close_stdin();
            }
            let write = async { self.stdin.as_mut()?.write(&self.unsent).await.ok() };
            let frame = tokio::select! {
                biased;
                written = write, if !self.unsent.is_empty() => {
                    self.unsent.advance(written.unwrap_or(self.unsent.len()));
                    continue;
                }
                frame = self.lines.next() => frame,
                _ = self.child.wait() => tokio::time::timeout(DRAIN, self.lines.next()).await.ok()?,
            };
            if let Frame::Whole(line) = frame.ok()?? {
                return Some(line);
            }
        }
    }

    /// Waits for a child that should be exiting, and kills it if it is not.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.close_stdin();
        if tokio::time::timeout(Duration::from_secs(5), self.child.wait())
            .await
            .is_err()
        {
            self.signal(Signal::SIGKILL);
        }
        Ok(self.child.wait().await?)
    }
}
