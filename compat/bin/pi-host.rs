use clap::Parser;
use omni_agent::compat::host::runner;
use omni_agent::program;

fn main() {
    program::run("pi-host", runner::main(runner::Flags::parse()))
}
