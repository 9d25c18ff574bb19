use omni_agent::{program, runner, sys};

fn main() {
    sys::sweeper::serve_if_started_as_one();
    program::run("agent", runner::main(runner::Flags::from_command_line()))
}
