//! Paths and files.

mod places;
mod writing;

pub use places::*;
pub use writing::*;
