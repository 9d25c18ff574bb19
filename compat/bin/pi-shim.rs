use omni_agent::compat::shim;
use omni_agent::program;

fn main() {
    program::run("pi-shim", shim::main())
}
