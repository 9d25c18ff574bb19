//! Landlock and seccomp. Each binds one thread, and all that it starts, for good.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use landlock::{ABI, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const ASK_FOR_VERSION: u32 = 1;
/// Later levels add nothing about changing files.
const HIGHEST_LEVEL_USED: i32 = 3;
/// Root could read our memory or change the kernel with these: `SYS_MODULE`, `SYS_RAWIO`,
/// `SYS_PTRACE`, `SYS_ADMIN`, `PERFMON` and `BPF`.
const DANGEROUS_CAPABILITIES: [libc::c_ulong; 6] = [16, 17, 19, 21, 38, 39];
/// On x86-64, a call may also be made with this added to its number.
const X32_CALLS: i64 = 0x4000_0000;

/// The kernel's level of Landlock, or 0 if it has none.
pub fn landlock_level() -> i32 {
    // SAFETY: with this flag the call reads no memory.
    let level = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_FOR_VERSION) };
    level.clamp(0, HIGHEST_LEVEL_USED.into()) as i32
}

#[derive(Default)]
pub struct Confinement {
    files: Option<OwnedFd>,
    network: Option<BpfProgram>,
}

impl Confinement {
    /// Allows only this, at and below each path. A path that is missing or a link gets nothing.
    pub fn limit_files(
        &mut self,
        level: i32,
        readable: &[PathBuf],
        writable: &[PathBuf],
    ) -> Result<()> {
        let abi = ABI::from(level);
        let changes = AccessFs::from_write(abi);
        let mut ruleset = Ruleset::default()
            .handle_access(changes | AccessFs::ReadFile)?
            .create()?;
        let granted_changes = changes & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        for (paths, rights) in [
            (readable, AccessFs::ReadFile.into()),
            (writable, granted_changes),
        ] {
            for path in paths {
                // A link anywhere in the path may be a tool's work.
                let how = OpenHow::new()
                    .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
                    .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
                let Ok(file) = openat2(AT_FDCWD, path, how).map(File::from) else {
                    continue;
                };
                let rights = if file.metadata()?.is_dir() {
                    rights
                } else {
                    rights & AccessFs::from_file(abi)
                };
                ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
            }
        }
        self.files = Some(Option::from(ruleset).context("this kernel has no Landlock")?);
        Ok(())
    }

    /// Leaves only Unix sockets. `io_uring` could open others, so it goes too.
    pub fn forbid_network(&mut self) -> Result<()> {
        let is_not_unix = SeccompCondition::new(
            0,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Ne,
            libc::AF_UNIX as u64,
        )?;
        let mut refused = BTreeMap::new();
        for offset in [0, X32_CALLS] {
            refused.insert(
                libc::SYS_socket + offset,
                vec![SeccompRule::new(vec![is_not_unix.clone()])?],
            );
            refused.insert(libc::SYS_io_uring_setup + offset, Vec::new());
        }
        let refusal = SeccompAction::Errno(libc::EACCES as u32);
        let machine = std::env::consts::ARCH.try_into()?;
        self.network =
            Some(SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine)?.try_into()?);
        Ok(())
    }

    /// It allocates nothing, so it may run between fork and exec.
    pub fn bind_this_thread(&self) -> io::Result<()> {
        if let Some(ruleset) = &self.files {
            nix::sys::prctl::set_no_new_privs()?;
            for capability in DANGEROUS_CAPABILITIES {
                // SAFETY: the call takes numbers. It fails for a user who has none to drop.
                unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) };
            }
            // SAFETY: the call takes a descriptor and flags.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
            })?;
        }
        if let Some(filter) = &self.network {
            seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(())
    }

    pub fn bind_on_spawn(self: Arc<Self>, command: &mut Command) {
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || self.bind_this_thread());
        }
    }
}
