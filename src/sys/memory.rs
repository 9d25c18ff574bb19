//! Memory: files that live only there, and whether a cap leaves room for some work.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// Below this, the question costs more than it is worth.
const SMALL: usize = 1 << 20;

/// A file with no path, which never reaches a disk.
pub fn file(label: &str) -> io::Result<File> {
    Ok(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into())
}

/// Such a file with these bytes, which nobody can change.
///
/// As a child's stdin, unlike a pipe, it takes the input whether or not the child reads it.
pub fn file_with(bytes: &[u8]) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create("input", flags)?);
    file.write_all(bytes)?;
    file.rewind()?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// By which a child can open it.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// A failed allocation aborts, so large work asks first. The memory is reserved, and never touched.
pub fn has_room_for(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let has_room = bytes < SMALL || probe.try_reserve_exact(bytes).is_ok();
    // Otherwise the compiler may take the allocation for granted, and leave it out.
    std::hint::black_box(&probe);
    has_room
}
