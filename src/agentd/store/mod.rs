//! The state folder, and each file in it.

pub mod folder;
pub mod inbox;
pub mod launch;
pub(super) mod recovery;
pub mod report;
pub mod spec;
pub mod status;
