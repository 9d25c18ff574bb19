//! Linux's own calls. All unsafe code in the project is in this module.
#![allow(unsafe_code)]

pub mod confinement;
pub mod http;
pub mod lock;
pub mod memory;
pub mod pipes;
pub mod process;
pub mod sessions;
pub mod signals;
pub mod stdio;
pub mod sweeper;
pub mod thread;
pub mod watch;

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is held.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
