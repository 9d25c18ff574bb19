//! The state folder, and each file in it.

pub mod folder;
pub(super) mod inbox;
pub mod launch;
pub(super) mod recovery;
pub mod report;
pub(super) mod runs;
pub mod spec;
pub mod status;
