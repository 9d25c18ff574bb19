//! The setting `ask`: the tools whose calls need a person's approval.
//!
//! A slip in a name would leave its gate open, so each name must stand for some tool.

use anyhow::{Context, Result};

use super::{check_name, is_named_by, mcp};

pub struct Ask(pub Vec<String>);

impl Ask {
    /// A tool may have several names.
    pub fn holds(&self, tool: &[&str]) -> bool {
        let names_it = |name: &String| tool.iter().any(|own| is_named_by(own, name));
        self.0.iter().any(names_it)
    }

    /// Those that stand for no tool of our own, and no group.
    pub fn outside_names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|name| check_name(name).is_err())
    }

    /// Those that stand for none of these tools either.
    pub fn names_beyond(&self, outside_tools: &[impl AsRef<str>]) -> Vec<&String> {
        let is_known = |name: &str| {
            let mut tools = outside_tools.iter();
            tools.any(|tool| is_named_by(tool.as_ref(), name))
        };
        self.outside_names()
            .filter(|name| !is_known(name))
            .collect()
    }

    /// For when every tool of a server has the prefix, so that no server need start to find a slip in the rest.
    pub fn check_unprefixed(&self) -> Result<()> {
        let mut names = self.0.iter().filter(|name| !name.starts_with(mcp::PREFIX));
        names.try_for_each(|name| check_name(name).context("ask"))
    }
}
