//! Where things are kept, and where a path leads.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};

pub const TRACE: &str = "events.jsonl";

/// An environment variable, where empty means unset.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn home() -> Option<PathBuf> {
    std::env::home_dir()
}

/// Resolves a leading `~`.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Whether a process that runs in `cwd` with that `PATH` would find the program.
pub fn finds_program(program: &Path, cwd: &Path, search_path: Option<&str>) -> bool {
    let can_run = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
    if program.to_string_lossy().contains('/') {
        return can_run(cwd.join(program));
    }
    let search_path = search_path.map(String::from).or_else(|| env("PATH"));
    let search_path = search_path.unwrap_or("/bin:/usr/bin".into());
    std::env::split_paths(&search_path).any(|folder| can_run(cwd.join(folder).join(program)))
}

pub fn config_dir() -> Option<PathBuf> {
    config_dir_with(env, home())
}

/// That of a process with these variables and this home folder.
pub fn config_dir_with(
    variable: impl Fn(&str) -> Option<String>,
    home: Option<PathBuf>,
) -> Option<PathBuf> {
    let in_home = || Some(home?.join(".config"));
    let general = variable("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(in_home)?;
    Some(general.join("agent"))
}

pub fn state_dir() -> Result<PathBuf> {
    let general = || {
        env("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(home()?.join(".local/state")))
    };
    let dir = env("AGENTD_STATE_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(general()?.join("agentd")))
        .context("there is no home folder; set AGENTD_STATE_DIR")?;
    Ok(std::path::absolute(dir)?)
}

pub fn working_dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot use the working folder; was it deleted?")
}

/// Accepts only names that stay inside their parent folder, and are harmless in any output.
pub fn check_name(name: &str) -> Result<&str> {
    let valid = name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        valid,
        "{name:?} is not a valid name: use up to 100 letters, digits, '.', '_' and '-', starting with a letter or digit"
    );
    Ok(name)
}

pub fn runs_dir() -> Result<PathBuf> {
    Ok(state_dir()?.join("runs"))
}

pub fn run_dir(id: &str) -> Result<PathBuf> {
    Ok(runs_dir()?.join(check_name(id)?))
}

/// A new run must not hide an agent of that name.
pub fn trace_for_run(id: &str) -> Result<PathBuf> {
    let run = run_dir(id)?;
    ensure!(
        run.exists() || !agent_dir(id)?.exists(),
        "{id} is an agent; use `agentd send {id}`, or another id"
    );
    Ok(run.join(TRACE))
}

pub fn agent_dir(name: &str) -> Result<PathBuf> {
    Ok(state_dir()?.join("agents").join(check_name(name)?))
}

/// Where another runner may keep its own copy of the history, so that a purge finds that too.
pub fn runner_dir(trace: &Path) -> PathBuf {
    trace.with_added_extension("runner")
}

/// Where it may keep more than the history: JSON lines, each with the `seq` that a fork must reach to get it.
pub fn runner_notes(trace: &Path) -> PathBuf {
    trace.with_added_extension("notes")
}

pub fn random_hex(digits: usize) -> String {
    let mut bytes = vec![0; digits];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
        .iter()
        .map(|byte| char::from(b"0123456789abcdef"[usize::from(byte % 16)]))
        .collect()
}

/// An id that sorts by time.
pub fn new_run_id() -> String {
    format!(
        "{}-{}",
        jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"),
        random_hex(8)
    )
}

/// The named program from this installation if it has one, so that versions cannot drift apart.
pub fn sibling_program(name: &str) -> PathBuf {
    let beside = std::env::current_exe()
        .ok()
        .map(|exe| exe.with_file_name(name));
    beside
        .filter(|path| !name.contains('/') && path.is_file())
        .unwrap_or_else(|| name.into())
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// An absolute path with no link and no `..` in it. What does not exist yet is taken as it is written.
pub fn without_links(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        if real.is_symlink() {
            real = real
                .canonicalize()
                .or_else(|_| follow_links(&real))
                .unwrap_or(real);
        }
    }
    real
}

/// Whether the path still leads to this open file.
pub fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(open), Ok(named)) => open.dev() == named.dev() && open.ino() == named.ino(),
        _ => false,
    }
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
pub(super) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(target) => path = parent(&path).join(target),
            Err(_) => return Ok(path),
        }
    }
    Err(nix::errno::Errno::ELOOP.into())
}
