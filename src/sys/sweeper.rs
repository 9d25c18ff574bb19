//! A small process that ends our commands' sessions after this one has ended, in whatever way.
//!
//! It is this same program, started under another name. It reads session ids from a pipe, and acts
//! when the pipe closes, which the kernel sees to even after a SIGKILL.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};

use super::process::{self, Pid};

/// It has no `agent` in it, so that `pkill agent` leaves the sweeper to its work.
const NAME: &std::ffi::CStr = c"command-sweeper";

/// A session id to add, or its negative to remove. The pipe takes each in one piece.
type Message = [u8; size_of::<i32>()];

pub struct Sweeper {
    child: Child,
    pipe: ChildStdin,
}

impl Sweeper {
    pub fn start() -> io::Result<Self> {
        // This path works even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(&*NAME.to_string_lossy())
            .current_dir("/")
            .env_clear();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut child = process::detach(&mut command).spawn()?;
        let pipe = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { child, pipe })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends it without its sweeping anything.
    pub fn dismiss(mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Has the child that `command` spawns add itself before it runs, as we may die at any moment.
    pub fn add_on_spawn(&self, command: &mut Command) -> io::Result<()> {
        let mut pipe = File::from(self.pipe.as_fd().try_clone_to_owned()?);
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || pipe.write_all(&Pid::this().as_raw().to_ne_bytes()));
        }
        Ok(())
    }

    pub fn add(&mut self, session: Pid) -> io::Result<()> {
        self.pipe.write_all(&session.as_raw().to_ne_bytes())
    }

    pub fn remove(&mut self, session: Pid) -> io::Result<()> {
        self.pipe.write_all(&(-session.as_raw()).to_ne_bytes())
    }
}

/// The first call in each program that runs commands. In a sweeper, it never returns.
pub fn serve_if_started_as_one() {
    if std::env::args_os()
        .next()
        .is_none_or(|name| name.as_encoded_bytes() != NAME.to_bytes())
    {
        return;
    }
    let _ = nix::sys::prctl::set_name(NAME);
    let mut sessions = HashSet::new();
    let mut message = Message::default();
    while io::stdin().read_exact(&mut message).is_ok() {
        match i32::from_ne_bytes(message) {
            added @ 1.. => sessions.insert(Pid::from_raw(added)),
            removed => sessions.remove(&Pid::from_raw(-removed)),
        };
    }
    process::kill_sessions(&sessions);
    std::process::exit(0);
}
