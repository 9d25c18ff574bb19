//! The TypeScript in `node/`, which real pi loads as extensions.

use std::path::PathBuf;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::common::files;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("node/", $name)))),*] };
}

const SOURCES: [(&str, &str); 16] = sources![
    "calls.ts",
    "chat.ts",
    "dialogs.ts",
    "doors.ts",
    "follower.ts",
    "gate.ts",
    "host.ts",
    "internals.ts",
    "link.ts",
    "once.ts",
    "probe.ts",
    "replies.ts",
    "session_file.ts",
    "transcript.ts",
    "turn.ts",
    "wakes.ts"
];

/// pi's flags that load these files.
pub fn flags_for(names: &[&str]) -> Result<Vec<String>> {
    let folder = installed()?;
    let flag = |name: &&str| ["-e".to_owned(), folder.join(name).display().to_string()];
    Ok(names.iter().flat_map(flag).collect())
}

/// A path that stays the same lets pi keep what it has compiled, and confined tools cannot write there.
fn installed() -> Result<PathBuf> {
    let mut hash = Xxh3::new();
    for (_, source) in SOURCES {
        hash.update(source.as_bytes());
    }
    let folder = files::state_dir()?.join(format!("pi-extensions/{:016x}", hash.digest()));
    files::create_private_dir(&folder)?;
    for (name, source) in SOURCES {
        let path = folder.join(name);
        if !std::fs::read(&path).is_ok_and(|present| present == source.as_bytes()) {
            files::save(&path, source.as_bytes())?;
        }
    }
    Ok(folder)
}
