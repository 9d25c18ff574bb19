//! Runs git on our store.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{KEPT_REFS, LATEST_REFS};
use crate::common::{files, text};
use crate::sys::{memory, process};
use crate::trace::Snapshot;

pub const GONE: &str = "that snapshot is gone; `agentd gc` removes old ones";
/// These outrank the user's own settings.
const CONFIG: &str = "\
[core]
repositoryformatversion = 0
fileMode = true
symlinks = true
ignoreCase = false
ignoreStat = false
autocrlf = false
fsmonitor = false
splitIndex = false
sparseCheckout = false
quotePath = false
hooksPath = /dev/null
looseCompression = 1
[index]
skipHash = true
[submodule]
recurse = false
";
/// Every file is stored and restored byte for byte.
const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding\n";

#[derive(Clone)]
pub struct Git {
    store: PathBuf,
    work_tree: Option<PathBuf>,
    pub index: Option<PathBuf>,
    /// A git that outlives us keeps the store locked until it has ended.
    lock: Option<Arc<File>>,
}

impl Git {
    /// Makes the store if it is not there. `HEAD` is what makes it one, and comes last.
    pub fn create(store: &Path) -> Result<()> {
        if store.join("HEAD").exists() {
            return Ok(());
        }
        for part in ["objects", "info", KEPT_REFS, LATEST_REFS] {
            files::create_private_dir(&store.join(part))?;
        }
        std::fs::write(store.join("config"), CONFIG)?;
        std::fs::write(store.join("info/attributes"), ATTRIBUTES)?;
        files::save(&store.join("HEAD"), b"ref: refs/heads/unused\n")
    }

    pub fn bare(store: &Path) -> Self {
        Self {
            store: store.into(),
            work_tree: None,
            index: None,
            lock: None,
        }
    }

    pub fn with_work_tree(store: &Path, root: &Path, index: &Path, lock: File) -> Self {
        Self {
            store: store.into(),
            work_tree: Some(root.into()),
            index: Some(index.into()),
            lock: Some(Arc::new(lock)),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = plain_command();
        command.env("GIT_DIR", &self.store);
        command.current_dir(self.work_tree.as_ref().unwrap_or(&self.store));
        command.envs(self.work_tree.iter().map(|root| ("GIT_WORK_TREE", root)));
        command.envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)));
        if let Some(lock) = &self.lock {
            process::pass_on(&mut command, lock.clone());
        }
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        finish(start(self.command().args(arguments))?)
    }

    pub fn feed(&self, arguments: &[&str], lines: &[impl AsRef<OsStr>]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let input = memory::file_with(&records(lines))?;
        finish(start(self.command().args(arguments).stdin(input))?).map(drop)
    }

    pub fn write_tree(&self) -> Result<String> {
        Ok(text::decode(self.run(&["write-tree"])?).trim().into())
    }

    /// Fails, with the reason, if the snapshot cannot be used.
    pub fn tree_of<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a str> {
        if let Some(error) = &snapshot.error {
            bail!("no snapshot could be taken then: {error}");
        }
        let tree = &snapshot.tree;
        let is_hash = !tree.is_empty() && tree.chars().all(|c| c.is_ascii_hexdigit());
        ensure!(
            is_hash && self.store.join(KEPT_REFS).join(tree).exists(),
            GONE
        );
        Ok(tree)
    }
}

/// With none of the variables that would point it at another repository.
pub fn plain_command() -> Command {
    let mut command = Command::new("git");
    for (name, _) in std::env::vars_os() {
        if name.as_bytes().starts_with(b"GIT_") {
            command.env_remove(name);
        }
    }
    process::detach(command.stdin(Stdio::null()));
    command
}

pub fn start(command: &mut Command) -> Result<Child> {
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    piped.spawn().context("cannot run git")
}

pub fn finish(child: Child) -> Result<Vec<u8>> {
    let output = child.wait_with_output()?;
    let said = text::decode(output.stderr);
    ensure!(
        output.status.success(),
        "git: {}",
        text::tail(said.trim(), 500)
    );
    Ok(output.stdout)
}

/// Each followed by a NUL, as git reads them with `-z`.
pub fn records(lines: &[impl AsRef<OsStr>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for line in lines {
        bytes.extend(line.as_ref().as_bytes());
        bytes.push(0);
    }
    bytes
}

/// The fields of what git prints with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &Path> {
    let pieces = output.split(|byte| *byte == 0);
    pieces
        .filter(|piece| !piece.is_empty())
        .map(|piece| Path::new(OsStr::from_bytes(piece)))
}
