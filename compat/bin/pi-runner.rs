use clap::Parser;
use omni_agent::compat::runner;
use omni_agent::program;

fn main() {
    program::run("pi-runner", runner::main(runner::Flags::parse()))
}
