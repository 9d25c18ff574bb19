//! Where things are kept, and how they are written: private to the owner, and never half done.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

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

fn xdg(variable: &str, under_home: &str) -> Option<PathBuf> {
    env(variable)
        .map(PathBuf::from)
        .or_else(|| Some(home()?.join(under_home)))
}

/// Whether a process that runs in `cwd` with that `PATH` would find the program.
pub fn finds_program(program: &Path, cwd: &Path, search_path: Option<&str>) -> bool {
    if program.to_string_lossy().contains('/') {
        return cwd.join(program).is_file();
    }
    let search_path = search_path.map(String::from).or_else(|| env("PATH"));
    let search_path = search_path.unwrap_or("/bin:/usr/bin".into());
    std::env::split_paths(&search_path).any(|folder| cwd.join(folder).join(program).is_file())
}

pub fn config_dir() -> Option<PathBuf> {
    Some(xdg("XDG_CONFIG_HOME", ".config")?.join("agent"))
}

pub fn state_dir() -> Result<PathBuf> {
    let dir = env("AGENTD_STATE_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(xdg("XDG_STATE_HOME", ".local/state")?.join("agentd")))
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

pub fn run_dir(id: &str) -> Result<PathBuf> {
    Ok(state_dir()?.join("runs").join(check_name(id)?))
}

pub fn agent_dir(name: &str) -> Result<PathBuf> {
    Ok(state_dir()?.join("agents").join(check_name(name)?))
}

/// Where another runner may keep its own copy of the history, so that a purge finds that too.
pub fn runner_dir(trace: &Path) -> PathBuf {
    trace.with_added_extension("runner")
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

pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Opens for reading and appending, creating the file if need be.
pub fn open_private(path: &Path) -> Result<File> {
    let opened = OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Gives a file new content, all at once. A new file gets `mode`, less the umask.
///
/// Symbolic links, the mode and the owner are kept. A file with hard links, or one whose folder or
/// owner rules out a replacement, is written in place, which a crash can leave half done.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let path = follow_links(path)?;
    // Opening it first makes a read-only file refuse, as it would for any other writer.
    let old = match OpenOptions::new().write(true).open(&path) {
        Ok(file) => Some((file.metadata()?, file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let mut draft = match &old {
        None => draft_beside(&path, mode)?,
        Some((metadata, file)) if metadata.nlink() > 1 => return overwrite(file, content),
        Some((metadata, file)) => match draft_like(&path, metadata) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return overwrite(file, content);
            }
            draft => draft?,
        },
    };
    draft.as_file_mut().write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

fn draft_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(mode))
        .tempfile_in(parent(path))
}

/// With the owner and the mode of the file that it will replace.
fn draft_like(path: &Path, old: &fs::Metadata) -> io::Result<NamedTempFile> {
    let draft = draft_beside(path, 0o600)?;
    std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()))?;
    draft.as_file().set_permissions(old.permissions())?;
    Ok(draft)
}

/// [`replace`] for our own files.
pub fn save(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, 0o600).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes in place, so it needs no new space for content that fits the file's present blocks.
pub fn overwrite(mut file: &File, content: &[u8]) -> io::Result<()> {
    // Reserving the space first lets a full disk fail before any byte has changed.
    if !content.is_empty() {
        nix::fcntl::posix_fallocate(file, 0, content.len() as _)?;
    }
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(target) => path = parent(&path).join(target),
            Err(_) => return Ok(path),
        }
    }
    Err(nix::errno::Errno::ELOOP.into())
}
