//! The state folder, and each file in it.

pub mod changes;
pub mod check;
pub mod folder;
pub mod inbox;
pub mod launch;
pub(super) mod recovery;
pub mod report;
pub mod spec;
pub mod spent;
pub mod status;
pub mod token;
pub mod undo;
