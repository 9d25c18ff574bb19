//! Memory: files that live only there, and whether a cap leaves room for some work.

use std::fs::File;
use std::io;

use nix::sys::memfd::{MFdFlags, memfd_create};

/// Below this, the question costs more than it is worth.
const SMALL: usize = 1 << 20;

/// A file with no path, which never reaches a disk.
pub fn file(label: &str) -> io::Result<File> {
    Ok(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into())
}

/// A failed allocation aborts, so large work asks first. The memory is reserved, and never touched.
pub fn has_room_for(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let has_room = bytes < SMALL || probe.try_reserve_exact(bytes).is_ok();
    // Otherwise the compiler may take the allocation for granted, and leave it out.
    std::hint::black_box(&probe);
    has_room
}
