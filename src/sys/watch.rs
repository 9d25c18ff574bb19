//! Waiting for files to change, without polling.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::Context;
use nix::libc;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Watch(AsyncFd<OwnedFd>);

impl Watch {
    /// Watches files, or every file in a folder. Create it before looking, so as to miss nothing.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("cannot watch files; see the sysctl fs.inotify.max_user_instances")?;
        let changes = AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_MOVE_SELF
            | AddWatchFlags::IN_DELETE_SELF;
        for path in paths {
            inotify
                .add_watch(path, changes)
                .with_context(|| format!("cannot watch {}", path.display()))?;
        }
        Ok(Self(super::register(inotify.into(), Interest::READABLE)?))
    }

    pub async fn changed(&self) -> io::Result<()> {
        let read = |fd: &OwnedFd| Ok(nix::unistd::read(fd, &mut [0; 4096]).map(drop)?);
        self.0.async_io(Interest::READABLE, read).await
    }
}

/// Has the kernel send SIGIO when something in the folder is removed or renamed, for as long as the
/// returned file is open. Unlike inotify, this has no limit for each user, which a fleet would reach.
pub fn signal_on_renames(folder: &Path) -> Option<File> {
    const DN_DELETE: libc::c_ulong = 0x8;
    const DN_RENAME: libc::c_ulong = 0x10;
    const DN_MULTISHOT: libc::c_ulong = 0x8000_0000;
    let folder = File::open(folder).ok()?;
    let events = DN_DELETE | DN_RENAME | DN_MULTISHOT;
    // SAFETY: the call takes an open descriptor and no pointers.
    let status = unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, events) };
    (status == 0).then_some(folder)
}
