//! Starting children, and making sure that they end.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, killpg, signal};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
pub use nix::unistd::Pid;
use tokio::io::Interest;

const F_SETSIG: libc::c_int = 10;

/// Gives the child a session of its own, hence no terminal, and undoes our signal mask.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            signal(Signal::SIGINT, SigHandler::SigDfl)?;
            Ok(SigSet::empty().thread_set_mask()?)
        })
    }
}

/// Keeps the file open in the child, and with it any lock on it.
pub fn pass_on(command: &mut Command, file: Arc<File>) {
    // SAFETY: the closure makes only an async-signal-safe call.
    unsafe {
        command.pre_exec(move || Ok(fcntl(&*file, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?));
    }
}

/// The end of the name of a process that outlives whoever started it.
const INDEPENDENT: &str = " (detached)";

/// Detaches the child, and marks it so that [`kill_children`] spares it in any ancestor.
pub fn make_independent(command: &mut Command) {
    let name = format!("{}{INDEPENDENT}", command.get_program().display());
    detach(command.arg0(name));
}

fn is_independent(pid: Pid) -> bool {
    arguments_of(pid)
        .first()
        .is_some_and(|name| name.ends_with(INDEPENDENT))
}

/// With the program's name first. Empty if the process has ended.
pub fn arguments_of(pid: Pid) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line)
        .split_terminator('\0')
        .map(String::from)
        .collect()
}

/// Kills a child's process group when dropped, and also when this process dies in any way.
///
/// It is a pipe whose two ends both ask the kernel to send that group SIGKILL on any activity. The
/// only activity ever is one end closing. No watcher process is needed, and as the kernel holds
/// the group itself and not its number, a reused pid is never hit.
pub struct Tether(PipeReader, PipeWriter);

impl Tether {
    /// Detaches the child that `command` will spawn, and ties it to the returned value.
    pub fn tie(command: &mut Command) -> io::Result<Self> {
        let tether = io::pipe().map(|(reader, writer)| Self(reader, writer))?;
        let ends = [tether.0.as_raw_fd(), tether.1.as_raw_fd()];
        // SAFETY: the closure makes only async-signal-safe calls, on descriptors that it inherits.
        unsafe {
            detach(command).pre_exec(move || {
                for end in ends {
                    Errno::result(libc::fcntl(end, libc::F_SETOWN, -libc::getpid()))?;
                    Errno::result(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
                    Errno::result(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
                }
                Ok(())
            });
        }
        Ok(tether)
    }
}

pub fn pid_of(child: &tokio::process::Child) -> Option<Pid> {
    child.id().map(|id| Pid::from_raw(id as i32))
}

/// The sessions that have a process in them other than their leader.
pub fn sessions_with_followers() -> HashSet<Pid> {
    all_pids()
        .filter_map(|pid| session_of(pid).filter(|session| *session != pid))
        .collect()
}

fn session_of(pid: Pid) -> Option<Pid> {
    nix::unistd::getsid(Some(pid)).ok()
}

/// Kills every process of these sessions, and those that they start meanwhile.
pub fn kill_sessions(sessions: &HashSet<Pid>) {
    let mut killed = HashSet::new();
    let mut found_more = !sessions.is_empty();
    while found_more {
        found_more = false;
        for pid in all_pids() {
            let is_member = session_of(pid).is_some_and(|session| sessions.contains(&session));
            if is_member && killed.insert(pid) {
                // A group dies at one stroke, however fast its members fork.
                let _ = nix::unistd::getpgid(Some(pid)).map(|group| killpg(group, Signal::SIGKILL));
                found_more = true;
            }
        }
    }
}

/// Signals a whole session, since commands such as `timeout` leave their process group.
pub fn signal_session(leader: Pid, signal: Signal) {
    let _ = killpg(leader, signal);
    for pid in all_pids().filter(|pid| session_of(*pid) == Some(leader)) {
        if nix::unistd::getpgid(Some(pid)) != Ok(leader) {
            let _ = kill(pid, signal);
        }
    }
}

fn all_pids() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
}

/// Makes orphaned descendants our children, so that [`kill_children`] finds them.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

const PEEK: WaitPidFlag = WaitPidFlag::WEXITED
    .union(WaitPidFlag::WNOHANG)
    .union(WaitPidFlag::WNOWAIT);

/// Reaps one dead child and names it, unless it is `spared`, whose owner will wait for it.
pub fn reap(spared: &[Option<Pid>]) -> Option<Pid> {
    let pid = waitid(Id::All, PEEK)
        .ok()?
        .pid()
        .filter(|pid| !spared.contains(&Some(*pid)))?;
    waitpid(pid, None).ok().map(|_| pid)
}

/// Kills and reaps every child but the `spared` and the independent, and then the orphans that this leaves us.
pub fn kill_children(spared: &[Pid]) {
    let is_stray = |pid: &Pid| {
        !spared.contains(pid) && waitid(Id::Pid(*pid), PEEK).is_ok() && !is_independent(*pid)
    };
    while waitid(Id::All, PEEK).is_ok() {
        let killed = |pid: &Pid| kill(*pid, Signal::SIGKILL).is_ok();
        let strays: Vec<Pid> = all_pids().filter(is_stray).filter(killed).collect();
        if strays.is_empty() {
            return;
        }
        for pid in strays {
            let _ = waitpid(pid, None);
        }
    }
}

async fn exit_of(pid: Pid) -> io::Result<()> {
    // SAFETY: `pidfd_open` takes no pointers, and the descriptor it returns has no other owner.
    let fd = unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        OwnedFd::from_raw_fd(fd as i32)
    };
    super::register(fd, Interest::READABLE)?
        .readable()
        .await
        .map(drop)
}

/// Waits for a child to exit, and leaves it unreaped. A signal reads as 128 plus its number.
pub async fn exit_code(child: Pid) -> io::Result<i32> {
    exit_of(child).await?;
    // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOWAIT;
        Errno::result(libc::waitid(
            libc::P_PID,
            child.as_raw() as libc::id_t,
            &mut info,
            flags,
        ))?;
        let offset = if info.si_code == libc::CLD_EXITED {
            0
        } else {
            128
        };
        Ok(offset + info.si_status())
    }
}

pub fn reap_exited(child: Pid) {
    let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
}

/// Resolves when the parent process exits. `PR_SET_PDEATHSIG` would fire when a mere thread does.
pub async fn parent_exit() {
    if exit_of(Pid::parent()).await.is_err() {
        std::future::pending().await
    }
}

/// Differs after each boot, when writes that were never synced may be gone.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}
