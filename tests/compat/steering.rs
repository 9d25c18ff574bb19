//! The bridge from the old steering file.

use crate::pi::*;
use crate::support::*;

fn bridge(home: &Home) -> Process {
    let mut bridge = Process::spawn(home.command("agent-migrate", &["steering", "steer", "a"]));
    bridge.line();
    bridge
}

#[test]
fn no_message_is_lost_or_doubled_under_concurrent_writers_and_kills() {
    let home = Home::new(json!({}));
    home.agentd(&["start", "a"]).success();
    let mut writers = Process::spawn(home.command("bash", &["-c", "for w in 1 2 3 4; do for n in $(seq 40); do { sleep 0.00$((n % 10)); echo $w-$n; } >>steer; done & done; wait"]));
    while writers.child.try_wait().unwrap().is_none() {
        let _killed = bridge(&home);
        home.agentd(&["wait", "a"]).success();
    }
    let _bridge = bridge(&home);
    let received = || {
        let prompts = column(&home.trace("a"), "agent_start", "prompt");
        let mut messages: Vec<String> = prompts
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|prompt| prompt.as_str().unwrap().lines().map(String::from))
            .collect();
        messages.sort();
        messages
    };
    eventually("an empty folder", || {
        home.work.read_dir().unwrap().count() == 0
    });
    home.agentd(&["wait", "a"]).success();
    let mut sent: Vec<String> = (1..=4)
        .flat_map(|writer| (1..=40).map(move |n| format!("{writer}-{n}")))
        .collect();
    sent.sort();
    assert_eq!(received(), sent);
}

#[test]
#[ignore = "needs real pi"]
fn the_file_pis_steer_and_a_signal_with_a_frame_give_the_same_history() {
    let script = json!({"replies": [bash(GATED)]});

    let by_signal = Home::new(script.clone());
    let mut agent = by_signal.session(&[]);
    agent.prompt("one");
    by_signal.await_file("started");
    agent.signal(Signal::SIGUSR1);
    agent.prompt("Turn left.");
    by_signal.write("go", "");
    agent.close();
    assert_eq!(
        texts(&by_signal.last_received()),
        ["one", "", "through\n", "Turn left."]
    );

    let by_command = pi_home(script.clone());
    let mut pi = rpc(&by_command, &real(OLD), &[]);
    pi.send(json!({"type": "prompt", "message": "one"}));
    by_command.await_file("started");
    pi.request(json!({"type": "steer", "message": "Turn left."}));
    by_command.write("go", "");
    pi.until("agent_end");
    assert_eq!(
        by_command.last_received().messages,
        by_signal.last_received().messages
    );

    let by_file = Home::new(script);
    by_file.shell("agentd start a; agentd send a one").success();
    by_file.await_file("started");
    let _bridge = bridge(&by_file);
    by_file.write("steer", "Turn left.\n");
    eventually("the steer", || {
        by_file.status("a")["queued"] == 1 && by_file.work.read_dir().unwrap().count() == 1
    });
    by_file.shell("touch go; agentd wait a").success();
    assert_eq!(
        by_file.last_received().messages,
        by_signal.last_received().messages
    );
}
