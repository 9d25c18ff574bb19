//! The form of the files in `catalogue/`: comments, and rows of fields with tabs between.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

pub fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.starts_with('#'))
}

/// A dash is an empty field.
pub fn fields(row: &'static str) -> impl Iterator<Item = &'static str> {
    row.split('\t')
        .map(|field| if field == "-" { "" } else { field })
}

pub fn variant<T: DeserializeOwned>(field: &str) -> Option<T> {
    if field.is_empty() {
        return None;
    }
    T::deserialize(StrDeserializer::<Error>::new(field)).ok()
}

pub fn switch(field: &str) -> Option<bool> {
    (!field.is_empty()).then_some(field == "yes")
}
