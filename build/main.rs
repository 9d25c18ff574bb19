//! Links the programs at a fixed address.
//!
//! At any other, each process rewrites and so owns up to half a megabyte of tables that all could
//! share. The stack, the heap and the libraries are still placed at random.

use std::io::{self, Write};

fn main() -> io::Result<()> {
    let mut cargo = io::stdout();
    writeln!(cargo, "cargo::rerun-if-changed=build.rs")?;
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        writeln!(cargo, "cargo::rustc-link-arg-bins=-no-pie")?;
    }
    Ok(())
}
