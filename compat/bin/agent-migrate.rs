use clap::Parser;
use omni_agent::compat::migrate;
use omni_agent::program;

fn main() {
    program::run("agent-migrate", migrate::main(migrate::Cli::parse()))
}
