//! Links the programs so that each process maps and owns as few pages as it can.

use std::io::{self, Write};
use std::path::PathBuf;

const HOT_FUNCTIONS: &str = include_str!("hot-functions.txt");

fn main() -> io::Result<()> {
    writeln!(io::stdout(), "cargo::rerun-if-changed=build")?;
    if variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    // At an address that is not fixed, each process rewrites up to half a megabyte of tables that
    // all could share. The stack, the heap and the libraries are still placed at random.
    link_with("-no-pie")?;
    if variable("PROFILE") == "release" && has_usual_linker() {
        let script = PathBuf::from(variable("OUT_DIR")).join("hot-functions.ld");
        std::fs::write(&script, linker_script())?;
        link_with(&format!("-T{}", script.display()))?;
        // The unwinder would be one more library to load at each start.
        link_with("-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive")?;
    }
    Ok(())
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn link_with(argument: &str) -> io::Result<()> {
    writeln!(io::stdout(), "cargo::rustc-link-arg-bins={argument}")
}

/// mold and gold refuse such a script.
fn has_usual_linker() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    variable("RUSTC_LINKER").is_empty() && !flags.contains("link")
}

/// The kernel maps code in stretches of 64 KB or more. Strewn among the rest, the little that a
/// turn runs would bring in most of the program.
fn linker_script() -> String {
    let mut script = String::from("SECTIONS { .text.hot : {\n");
    script += "*/crt*.o(.text) */Scrt*.o(.text) *(.text.startup .text.startup.*)\n";
    let is_pattern = |line: &&str| !line.is_empty() && !line.starts_with('#');
    for pattern in HOT_FUNCTIONS.lines().filter(is_pattern) {
        script += &format!("*(.text.{pattern} .text.unlikely.{pattern})\n");
    }
    script + "} } INSERT BEFORE .text;\n"
}
