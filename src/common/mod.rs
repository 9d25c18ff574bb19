//! Small parts that every layer uses.

pub mod colour;
pub mod document;
pub mod files;
pub mod frames;
pub mod json;
pub mod jsonl;
pub mod scalar;
pub mod secrets;
pub mod text;
