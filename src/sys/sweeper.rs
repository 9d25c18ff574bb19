//! Ends the sessions of our commands after this process has ended, in whatever way.
//!
//! A [`Tether`](super::process::Tether) reaches one process group, and `timeout` and job control
//! make others. Only a process can find those once we are dead, and `sh` is the smallest at hand.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};

use super::process::{self, Pid};

/// Set in each command. It tells our sessions from later ones that reuse their numbers.
const MARK: &str = "AGENT_PID";

/// A line adds a session, or with `=` replaces the list. The second pass is for a process that was
/// starting during the first.
const SCRIPT: &str = r#"
while read -r line; do
  case $line in =*) sessions=$line ;; *) sessions="$sessions $line" ;; esac
done
for pass in 1 2; do
  for file in $(grep -lzx "$0" /proc/[0-9]*/environ); do
    read -r stat <"${file%/*}/stat" && set -- ${stat##*) } || continue
    case "$sessions " in *" $4 "*) kill -9 "-$3" ;; esac
  done
done"#;

pub struct Sweeper(Child);

impl Sweeper {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, &format!("{MARK}={}", std::process::id())]).current_dir("/");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        process::detach(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()))
            .spawn()
            .map(Self)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// Has the child that `command` spawns report itself before it runs, as we may die at any moment after.
    pub fn enrol(&self, command: &mut Command) -> io::Result<()> {
        let mut pipe = File::from(self.pipe()?.as_fd().try_clone_to_owned()?);
        command.env(MARK, std::process::id().to_string());
        // SAFETY: the closure formats on the stack, and makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                let mut line = [b' '; 16];
                write!(&mut line[..], "{}", std::process::id())?;
                line[15] = b'\n';
                pipe.write_all(&line)
            });
        }
        Ok(())
    }

    /// Forgets all sessions but these.
    pub fn keep_only(&self, sessions: impl Iterator<Item = Pid>) -> io::Result<()> {
        let list: String = sessions.map(|session| format!(" {session}")).collect();
        self.pipe()?.write_all(format!("={list}\n").as_bytes())
    }

    fn pipe(&self) -> io::Result<&ChildStdin> {
        Ok(self.0.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?)
    }
}
