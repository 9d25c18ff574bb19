//! What a person sees and types: `attach`, `top`, and `agent` on a terminal, all in tmux.

use crate::support::*;

struct Terminal<'a>(&'a Home);

impl<'a> Terminal<'a> {
    fn open(home: &'a Home, columns: u32, command: &str) -> Self {
        let terminal = Self(home);
        let then = "echo exit \\$?; stty -a | grep -o ' icanon'; cat";
        terminal.tmux(&format!(
            "-u new-session -d -x {columns} -y 40 \"{command}; {then}\""
        ));
        terminal
    }

    fn tmux(&self, command: &str) -> String {
        self.0
            .shell(&format!("tmux -S ../tmux.sock {command}"))
            .success()
            .text()
    }

    fn screen(&self) -> String {
        self.tmux("capture-pane -p")
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        eventually(text, || self.screen().contains(text));
    }

    fn awaits_line(&self) {
        eventually("the prompt", || self.screen().trim_end().ends_with('>'));
    }

    fn enter(&self, line: &str) {
        self.awaits_line();
        self.tmux(&format!("send-keys '{line}' Enter"));
    }

    fn paste(&self, text: &str) {
        self.awaits_line();
        self.0.write("../pasted", text);
        self.tmux("load-buffer ../pasted \\; paste-buffer -p \\; send-keys Enter");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.shell("tmux -S ../tmux.sock kill-server");
    }
}

#[test]
fn a_paste_is_one_prompt_and_so_is_a_long_line_or_one_from_the_history() {
    const TRACEBACK: &str = "Traceback:\n  File a.py\n    1 / 0\nZeroDivisionError";
    for command in ["agent", "agentd attach a"] {
        let home = Home::new(json!({"default": {"text": "Noted."}}));
        home.agentd(&["start", "a"]).success();
        let terminal = Terminal::open(&home, 100, command);
        let has_had = |count: usize| eventually("a request", || home.received().len() == count);
        terminal.paste(TRACEBACK);
        has_had(1);
        terminal.shows("so far");
        terminal.awaits_line();
        terminal.tmux("send-keys Up Enter");
        has_had(2);
        eventually("its end", || {
            terminal.screen().matches("so far").count() == 2
        });
        terminal.paste(&"x".repeat(5000));
        has_had(3);
        let prompts = [TRACEBACK, "Noted.", TRACEBACK, "Noted.", &"x".repeat(5000)];
        assert_eq!(texts(&home.last_received()), prompts, "{command}");
    }
}

#[test]
fn a_signal_in_mid_line_leaves_the_terminal_as_it_was() {
    for command in ["agent", "agentd attach a", "agentd top"] {
        let home = Home::new(json!({}));
        home.agentd(&["start", "a"]).success();
        let terminal = Terminal::open(
            &home,
            100,
            &format!("sh -c 'echo \\$\\$ >pid; exec {command}'"),
        );
        terminal.shows(if command.ends_with("top") {
            "idle"
        } else {
            ">"
        });
        home.shell("kill $(cat pid)").success();
        terminal.shows("exit 0\n icanon");
    }
}

#[test]
fn attach_streams_steers_and_approves_and_leaves_the_agent_running() {
    let work = format!("echo first \u{1b}[31mhalf; {GATED}");
    let home = Home::new(json!({"rules": [
        {"when": "work", "calls": bash(&work)["calls"]},
        {"when": "talk", "text": "word ", "repeat": 40, "end": "hang"},
    ]}));
    home.shell("agentd start a --ask bash; agentd send a --wait earlier")
        .success();
    let terminal = Terminal::open(&home, 60, "agentd attach a");
    terminal.shows("echo: earlier");
    terminal.enter("work");
    terminal.shows("/approve or /deny");
    for (slip, count) in [("y", 1), ("/aprove", 2)] {
        terminal.enter(slip);
        eventually(slip, || {
            terminal.screen().matches("Not sent").count() == count
        });
    }
    terminal.enter("/approve");
    terminal.shows("\n  first ␛[31mhalf");
    assert_eq!(home.status("a")["status"], "running");
    terminal.enter("/steer talk");
    eventually("the steer", || home.status("a")["queued"] == 1);
    home.write("go", "");
    terminal.shows("word word word");
    terminal.enter("/cancel");
    terminal.shows("cancelled");

    home.shell("agentd restart a; agentd send a --wait elsewhere")
        .success();
    terminal.shows("echo: elsewhere");
    terminal.awaits_line();
    terminal.tmux("send-keys C-d");
    terminal.shows("exit 0");
    assert_eq!(home.status("a")["status"], "idle");
    let outcomes = column(&home.trace("a"), "result", "outcome");
    assert_eq!(
        outcomes,
        json!(["completed", "yielded", "cancelled", "completed"])
    );
}

#[test]
fn top_follows_the_fleet_on_a_wide_screen_and_a_narrow_one() {
    let home = Home::new(json!({"rules": [{"when": "work", "calls": bash(GATED)["calls"]}]}));
    home.agentd(&["start", "a"]).success();
    let terminal = Terminal::open(&home, 120, "agentd top");
    terminal.shows("1 idle");
    home.shell("agentd start b; agentd send b work; agentd send b next")
        .success();
    terminal.shows("bash touch started");
    terminal.shows("CONTEXT");

    terminal.tmux("resize-window -x 44");
    eventually("fewer columns", || !terminal.screen().contains("CONTEXT"));
    terminal.shows("b     running  1      \"work\": bash");
    kill(
        home.status("a")["supervisor_pid"].as_u64().unwrap(),
        Signal::SIGKILL,
    );
    terminal.shows("a     failed");
    terminal.tmux("send-keys q");
    terminal.shows("exit 0");
    home.write("go", "");
}
