use clap::Parser;
use omni_agent::{agentd, program};

fn main() {
    program::run("agentd", agentd::main(agentd::Cli::parse()))
}
