//! The arithmetic of the context window: when to compact, what to keep, and what to summarise.
//!
//! These are plain functions of the state. Sizes are estimates, so each leaves a wide margin.

pub mod cut;
mod quoting;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod window;
