//! Whole-file locks that the kernel drops when their holder dies.
//!
//! These are open-file-description locks because, unlike `flock`, they can be tested without being
//! taken: a status query never makes a starting process believe that it has a rival.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

const LONGEST_PAUSE: Duration = Duration::from_millis(16);

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

/// Takes the lock, or returns false if someone else holds it.
pub fn try_take(file: &File) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_WRLCK))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Like [`try_take`], but outlasts a dead holder's child, which has the lock from `fork` to `exec`.
pub fn take_if_abandoned(file: &File) -> io::Result<bool> {
    for _ in 0..50 {
        if try_take(file)? {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(false)
}

/// Returns false if the lock is still somebody else's after that time. The kernel's own wait has no
/// time limit and needs a thread, and a holder seldom keeps a lock for more than a moment.
pub async fn take_within(file: &File, patience: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + patience;
    let mut pause = Duration::from_millis(1);
    while !try_take(file)? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(true)
}

/// Blocks until nobody holds the lock.
pub fn wait_until_free(file: &File) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLKW(&whole_file(libc::F_RDLCK)))?;
    fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_UNLCK)))?;
    Ok(())
}

pub fn is_held(path: &Path) -> bool {
    let mut probe = whole_file(libc::F_WRLCK);
    File::open(path).is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok())
        && libc::c_int::from(probe.l_type) != libc::F_UNLCK
}
