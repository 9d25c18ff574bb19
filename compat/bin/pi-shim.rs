use omni_agent::compat::shim;
use omni_agent::program;

fn main() {
    omni_agent::sys::sweeper::serve_if_started_as_one();
    program::run("pi-shim", shim::main())
}
