use clap::Parser;
use omni_agent::{program, runner};

fn main() {
    program::run("agent", runner::main(runner::Flags::parse()))
}
