//! Ends the sessions of our commands after this process has ended, in whatever way.
//!
//! A [`Tether`](super::process::Tether) reaches one process group, and `timeout` and job control
//! make others. Only a process can find those once we are dead, and `sh` is the smallest at hand.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use super::process::{self, Pid};

/// Set in each command. It tells our sessions from later ones that reuse their numbers.
pub const MARK: &str = "AGENT_PID";

const SCRIPT: &str = r#"
while read -r line; do sessions=$line; done
for file in $(grep -lzx "$0" /proc/[0-9]*/environ); do
  read -r stat <"${file%/*}/stat" && set -- ${stat##*) } || continue
  case " $sessions " in *" $4 "*) kill -9 "${stat%% *}" ;; esac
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

    /// Replaces the list of sessions to end.
    pub fn watch(&mut self, sessions: impl Iterator<Item = Pid>) -> io::Result<()> {
        let line: String =
            sessions.map(|session| format!("{session} ")).chain(["\n".into()]).collect();
        self.0.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}
