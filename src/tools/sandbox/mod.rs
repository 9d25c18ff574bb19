//! What commands and the file tools may touch. `docs/sandbox.md` states the rules and their limits.
//!
//! The rules are put together at the first call, and again only when a folder in them has changed.

mod grants;
mod places;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::common::{files, scalar};
use crate::sys::confinement::{self, Confinement};
use grants::Grants;
pub use places::Places;

/// Lowers the level of Landlock that is used, to try what an older kernel would do.
const LEVEL_VARIABLE: &str = "AGENT_LANDLOCK_LEVEL";
/// What the usual programs print when a right is missing.
const SIGNS_OF_DENIAL: [&str; 3] = ["Permission denied", "permission denied", "EACCES"];
/// Most of those that use the network do not pass on why they could not.
const SIGNS_OF_NO_NETWORK: [&str; 5] = [
    "Couldn't connect",
    "Could not connect",
    "Could not resolve",
    "failure in name resolution",
    "EAI_AGAIN",
];
/// What ssh prints, before the ways to log in.
const REFUSED_LOGIN: &str = "Permission denied (publickey";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
pub enum Mode {
    Workspace,
    ReadOnly,
    Off,
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(mode: String) -> Result<Self, String> {
        scalar::choice(&mode)
    }
}

pub struct Policy {
    pub mode: Mode,
    pub cwd: PathBuf,
    pub writable: Vec<PathBuf>,
    /// Beside the usual ones.
    pub key_files: Vec<PathBuf>,
    pub network: bool,
}

pub struct Sandbox {
    policy: Policy,
    landlock_level: i32,
    places: OnceCell<Places>,
    built: RefCell<Option<Built>>,
}

struct Built {
    confinement: Arc<Confinement>,
    grants: Grants,
}

impl Sandbox {
    pub fn new(policy: Policy, inherited: Option<Places>) -> Result<Self> {
        let cap = files::env(LEVEL_VARIABLE).and_then(|level| level.parse().ok());
        let landlock_level = confinement::landlock_level().min(cap.unwrap_or(i32::MAX));
        ensure!(
            landlock_level > 0 || policy.mode == Mode::Off,
            "this kernel cannot confine tools, as it has no Landlock (Linux 5.13 or later, and \
             allowed by any container). To run them unconfined, pass --sandbox off"
        );
        for path in &policy.writable {
            path.metadata()
                .with_context(|| format!("--writable {}", path.display()))?;
        }
        Ok(Self {
            policy,
            landlock_level,
            places: inherited.map(OnceCell::from).unwrap_or_default(),
            built: RefCell::default(),
        })
    }

    /// They are found once, before any tool has had the chance to lay a false trail.
    pub fn places(&self) -> Option<&Places> {
        (self.policy.mode != Mode::Off)
            .then(|| self.places.get_or_init(|| Places::of(&self.policy)))
    }

    /// `None` if nothing is forbidden.
    pub fn confinement(&self) -> Result<Option<Arc<Confinement>>> {
        if self.policy.mode == Mode::Off && self.policy.network {
            return Ok(None);
        }
        let mut built = self.built.borrow_mut();
        if built.as_ref().is_none_or(|built| built.grants.are_stale()) {
            *built = Some(self.build().context("cannot set up the sandbox")?);
        }
        Ok(built.as_ref().map(|built| built.confinement.clone()))
    }

    fn build(&self) -> Result<Built> {
        let mut confinement = Confinement::default();
        let mut grants = Grants::default();
        if let Some(places) = self.places() {
            let readable = grants.all_but(&["/".into()], &places.hidden);
            let closed: Vec<PathBuf> = places
                .protected
                .iter()
                .chain(&places.read_only)
                .cloned()
                .collect();
            let mut writable = grants.all_but(&places.writable, &closed);
            writable.extend(grants.all_but(&places.named, &places.protected));
            confinement.limit_files(self.landlock_level, &readable, &writable)?;
        }
        if !self.policy.network {
            confinement.forbid_network()?;
        }
        Ok(Built {
            confinement: Arc::new(confinement),
            grants,
        })
    }

    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let Some(confinement) = self.confinement()? else {
            return Ok(());
        };
        confinement.bind_on_spawn(command);
        if let Some(folder) = self.places().and_then(|places| places.own_temp.as_ref()) {
            command.env("TMPDIR", folder);
        }
        Ok(())
    }

    /// For a result that may be the sandbox's doing.
    pub fn explanation(&self, output: &str) -> Option<String> {
        let output = output.replace(REFUSED_LOGIN, "");
        let shows = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
        let lacks_network = !self.policy.network && shows(&SIGNS_OF_NO_NETWORK);
        if !shows(&SIGNS_OF_DENIAL) && !lacks_network {
            return None;
        }
        let mut limits = Vec::new();
        match self.policy.mode {
            Mode::Workspace => limits.push(self.workspace_limit()),
            Mode::ReadOnly => limits.push(format!(
                "allows changes only in {}$TMPDIR (--sandbox workspace allows more)",
                self.added_places()
            )),
            Mode::Off => {}
        }
        if !self.policy.network {
            limits.push("allows no network (--no-network)".into());
        }
        (!limits.is_empty()).then(|| {
            format!(
                "[The sandbox may have denied this. It {}. Do not work around it; if you need more, \
                 tell the user which setting gives it.]",
                limits.join(", and ")
            )
        })
    }

    fn workspace_limit(&self) -> String {
        let cwd: &Path = &self.policy.cwd;
        let is_split = self.places().is_some_and(|places| places.splits(cwd));
        let caveat = if is_split {
            ". That folder holds the agent's own files, so nothing new can be made at its top"
        } else {
            ""
        };
        format!(
            "hides key files, and allows changes only in {}, {}temporary files and build caches \
             (--writable PATH adds a place, and --sandbox off ends it){caveat}",
            cwd.display(),
            self.added_places()
        )
    }

    /// Each with a comma after it.
    fn added_places(&self) -> String {
        let places = self.policy.writable.iter();
        places.map(|path| format!("{}, ", path.display())).collect()
    }
}
