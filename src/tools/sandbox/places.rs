//! The paths that a policy comes to on this machine.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Mode, Policy};
use crate::common::files::{self, without_links};

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// A program, and a folder under the home folder in which it keeps downloads. Its settings and its
/// `bin` are not among them, as those would run later without a sandbox.
const CACHES: [(&str, &str); 9] = [
    ("npm", ".npm"),
    ("pnpm", ".local/share/pnpm/store"),
    ("yarn", ".yarn/berry"),
    ("bun", ".bun/install/cache"),
    ("go", "go/pkg"),
    ("mvn", ".m2/repository"),
    ("gradle", ".gradle/caches"),
    ("gradle", ".gradle/daemon"),
    ("dotnet", ".nuget/packages"),
];
const CARGO_FOLDERS: [&str; 2] = ["registry", "git"];
const CARGO_FILES: [&str; 3] = [".package-cache", ".package-cache-mutate", ".global-cache"];
const KEY_FILES: [&str; 3] = ["models.yaml", "env", "mcp.json"];

/// No path here has a link in it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Places {
    pub writable: Vec<PathBuf>,
    /// Those that the user has added. They may lie in `read_only`.
    pub named: Vec<PathBuf>,
    /// The working folder, if it is to stay as it is although it may be a temporary one.
    pub read_only: Option<PathBuf>,
    /// These stay as they are, even below a writable one.
    pub protected: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// For `TMPDIR`, where no file could be made in the usual folder.
    pub own_temp: Option<PathBuf>,
}

impl Places {
    pub fn of(policy: &Policy) -> Self {
        let cwd = without_links(&policy.cwd);
        let config = files::config_dir();
        let state = files::state_dir().ok();
        let usual_key_files = config
            .iter()
            .flat_map(|folder| KEY_FILES.map(|name| folder.join(name)));
        let token = state.iter().map(|folder| folder.join("token"));
        // To hide one in the working folder would be to forbid new files there.
        let named_key_files = policy
            .key_files
            .iter()
            .map(|path| without_links(path))
            .filter(|path| path.is_file() && !path.starts_with(&cwd));
        let hidden: Vec<PathBuf> = usual_key_files
            .chain(token)
            .map(|path| without_links(&path))
            .chain(named_key_files)
            .collect();
        let hooks = config.iter().map(|folder| folder.join("hooks.json"));
        let mut protected: Vec<PathBuf> = hooks
            .chain(config.clone())
            .chain(state)
            .map(|path| without_links(&path))
            .collect();
        protected.extend(hidden.clone());

        let temp = std::path::absolute(std::env::temp_dir()).unwrap_or_default();
        let mut writable: Vec<PathBuf> = DEVICES
            .iter()
            .chain(&TEMPORARY)
            .map(PathBuf::from)
            .collect();
        writable.push(temp.clone());
        if policy.mode == Mode::Workspace {
            writable.push(cwd.clone());
            writable.extend(git_folder(&cwd));
            writable.extend(caches());
        }
        let writable = writable.iter().map(|path| without_links(path)).collect();
        let named = policy
            .writable
            .iter()
            .map(|path| without_links(path))
            .collect();
        let read_only = (policy.mode == Mode::ReadOnly && cwd.parent().is_some()).then_some(cwd);

        let mut places = Self {
            writable,
            named,
            read_only,
            protected,
            hidden,
            own_temp: None,
        };
        if places.splits(&temp) {
            places.own_temp = own_temp(&temp);
        }
        places
    }

    /// Whether something in the folder is left out, so that no entry can be made at its top.
    pub fn splits(&self, folder: &Path) -> bool {
        let folder = without_links(folder);
        self.protected
            .iter()
            .chain(&self.read_only)
            .any(|path| path.starts_with(&folder))
    }
}

fn own_temp(usual: &Path) -> Option<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let folder = usual.join(format!("agent-tools-{user}"));
    files::create_private_dir(&folder).ok()?;
    folder
        .symlink_metadata()
        .is_ok_and(|made| made.is_dir() && made.uid() == user)
        .then_some(folder)
}

/// That of the repository around the folder. A tool may have written a `.git` file, so where one
/// leads counts only if git's own files there lead back.
fn git_folder(cwd: &Path) -> Option<PathBuf> {
    let (work_tree, marker) = cwd
        .ancestors()
        .map(|folder| (folder, folder.join(".git")))
        .find(|(_, marker)| marker.exists())?;
    let kind = marker.symlink_metadata().ok()?;
    if !kind.is_file() {
        return kind.is_dir().then_some(marker);
    }
    let text = |path: &Path| std::fs::read_to_string(path).ok();
    let own = without_links(&work_tree.join(text(&marker)?.strip_prefix("gitdir:")?.trim()));
    if let Some(back) = text(&own.join("gitdir")) {
        let common = own
            .parent()
            .filter(|parent| parent.ends_with("worktrees"))?
            .parent()?;
        let is_real =
            without_links(&own.join(back.trim())) == marker && common.join("HEAD").is_file();
        return is_real.then(|| common.into());
    }
    // A submodule.
    let config = text(&own.join("config"))?;
    let back = config
        .lines()
        .find_map(|line| line.trim().strip_prefix("worktree = "))?;
    (without_links(&own.join(back)) == work_tree).then_some(own)
}

/// A confined program could not make its cache, so that is done here for each one that is installed.
fn caches() -> Vec<PathBuf> {
    let Some(home) = files::home() else {
        return Vec::new();
    };
    let cargo_home = files::env("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
    let general = files::env("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
    let mut folders = vec![("sh", general)];
    folders.extend(CACHES.map(|(program, folder)| (program, home.join(folder))));
    folders.extend(CARGO_FOLDERS.map(|name| ("cargo", cargo_home.join(name))));
    for (program, folder) in &folders {
        if !folder.exists() && is_installed(program) {
            let _ = std::fs::create_dir_all(folder);
        }
    }
    let locks = CARGO_FILES.map(|name| cargo_home.join(name));
    for lock in locks.iter().filter(|lock| !lock.exists()) {
        let _ = std::fs::File::create_new(lock);
    }
    folders
        .into_iter()
        .map(|(_, folder)| folder)
        .chain(locks)
        .collect()
}

fn is_installed(program: &str) -> bool {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path).any(|folder| folder.join(program).is_file())
}
