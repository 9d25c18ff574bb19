//! What can be done to an agent from outside its supervisor. Every front calls these.

pub mod answers;
pub mod approval;
pub mod change;
pub mod changes;
pub mod feed;
pub mod fork;
pub mod gc;
pub mod mail;
pub mod reset;
pub mod runs;
pub mod start;
pub mod stop;
mod waiting;
