//! Kills, races and long lives, all seeded. `scripts/soak` runs the long forms.
//!
//! The pauses here choose a random moment to strike. No check depends on them.

use omni_agent::common::frames::{Frame, Frames};

use crate::support::*;

#[test]
fn no_kill_of_a_runner_or_a_supervisor_loses_or_doubles_a_prompt() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds(1, 28) {
        let home = Home::new(counting_model());
        let mut sent = Vec::new();
        for _ in 0..25 {
            home.agentd(&["start", "a"]).success();
            let status = home.status("a");
            for _ in 0..3 {
                sent.push(format!("work {}", sent.len()));
                home.agentd(&["send", "a", sent.last().unwrap()]).success();
            }
            pause(&mut random, 12);
            kill_either(&home, &status, &mut random);
        }
        home.shell("agentd start a; agentd send a --wait last; agentd stop a")
            .success();
        sent.push("last".into());
        let trace = home.trace("a");
        assert_eq!(column(&trace, "agent_start", "prompt"), json!(sent));
        assert_each_turn_has_one_result(&trace);
        assert_no_tool_ran_twice(&home);
        home.await_end_of("");
    }
}

#[test]
fn outages_and_kills_at_random_moments_cost_no_prompt_that_waits() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut continued = 0;
    for _ in 0..rounds(1, 20) {
        let home = Home::with_outages(counting_model());
        let start = "agentd start a --retries 1 --retry-delay 1ms --timeout 60";
        let mut sent = Vec::new();
        for _ in 0..25 {
            home.shell(start).success();
            for _ in 0..3 {
                sent.push(format!("work {}", sent.len()));
                home.agentd(&["send", "a", sent.last().unwrap()]).success();
            }
            home.shell("rm -f down").success();
            pause(&mut random, 10);
            home.write("down", "");
            pause(&mut random, 10);
            kill_either(&home, &home.status("a"), &mut random);
        }
        sent.push("last".into());
        home.shell(&format!(
            "rm down; {start}; agentd send a --wait last; agentd stop a"
        ))
        .success();

        let trace = home.trace("a");
        assert_eq!(column(&trace, "agent_start", "prompt"), json!(sent));
        assert_each_turn_has_one_result(&trace);
        assert_no_tool_ran_twice(&home);
        // A kill may end a turn that is at work, but never one whose last model call met the outage.
        let mut is_waiting = false;
        for event in &trace {
            match name(event) {
                "infer_end" if event["stop_reason"] != "cancelled" => {
                    is_waiting = event["error"].is_object()
                }
                "result" => assert!(!is_waiting, "{event}"),
                _ => {}
            }
        }
        continued += trace
            .iter()
            .filter(|event| event["data"]["continues_turn"] == true)
            .count();
        home.await_end_of("");
    }
    assert!(continued > 3, "few kills met a waiting turn");
}

#[test]
fn a_folder_that_is_replaced_or_removed_under_a_live_agent_runs_no_prompt_twice() {
    let mut random = fastrand::Rng::with_seed(5);
    let changes = [
        "sed -i s/^// ../state/agents/a/inbox.jsonl",
        "sed -i s/^// ../state/agents/a/events.jsonl",
        "rm ../state/agents/a/events.jsonl",
        "rm ../state/agents/a/inbox.jsonl",
        "mv ../state/agents/a ../old",
        "until rm -rf ../state; do :; done",
    ];
    for round in 0..rounds(12, 300) {
        let rules = (0..6).map(|n| json!({"when": format!("work {n}"), "calls": bash(&format!("echo {n} >>ran"))["calls"]}));
        let home = Home::new(json!({"rules": rules.collect::<Value>(), "default": {"text": "ok"}}));
        home.write("ran", "");
        home.shell("agentd start a; agentd stop a; for n in 0 1 2 3 4 5; do agentd send a \"work $n\"; done").success();
        let change = changes[round % changes.len()];
        let pause = random.f64() * 0.02;
        home.shell(&format!("agentd start a; sleep {pause:.4}; {change}"))
            .success();
        home.await_end_of("");
        home.shell("agentd start a; agentd send a --wait last; agentd stop a")
            .success();
        assert_no_tool_ran_twice(&home);
    }
}

#[test]
fn an_older_copy_of_the_inbox_runs_no_prompt_again() {
    let home = Home::new(json!({}));
    home.shell(
        "agentd start a; agentd stop a; inbox=../state/agents/a/inbox.jsonl
         for prompt in one same same; do agentd send a $prompt; done; cp $inbox older
         agentd start a; agentd wait a; agentd stop a; cp older $inbox
         agentd send a same; agentd start a; agentd wait a",
    )
    .success();
    let trace = home.trace("a");
    let starts = named(&trace, "agent_start");
    let prompts: Vec<_> = starts
        .iter()
        .map(|start| &start["data"]["prompt"])
        .collect();
    assert_eq!(prompts, ["one", "same", "same", "same"]);
}

#[test]
fn no_signal_ever_hits_the_wrong_turn() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut script = counting_model();
    let held = json!({"when": "hold", "calls": bash("until rm go; do sleep 0.002; done")["calls"]});
    script["rules"].as_array_mut().unwrap().push(held);
    let home = Home::new(script);
    for _ in 0..rounds(15, 340) {
        let mut agent = home.session(&[]);
        for round in 0..10 {
            // A held turn cannot end before its signal. The others race with theirs.
            let prompt = ["hold", "work", "talk"][round % 3];
            agent.prompt(prompt);
            agent.until("agent_start");
            pause(&mut random, 4);
            let (signal, outcome) = match round {
                9 => (Signal::SIGTERM, "completed"),
                _ if random.bool() => (Signal::SIGINT, "cancelled"),
                _ => (Signal::SIGUSR1, "yielded"),
            };
            agent.signal(signal);
            let go = home.write("go", "");
            let result = agent.until("result");
            let has_won_race = prompt != "hold" && result["outcome"] == "completed";
            assert!(
                result["outcome"] == outcome || has_won_race,
                "{signal} gave {result}"
            );
            let _ = std::fs::remove_file(go);
            if signal != Signal::SIGTERM {
                assert_eq!(agent.ask("work")["outcome"], "completed");
            }
        }
        assert_eq!(agent.exit_status(), Some(0));
    }
}

#[test]
fn no_cancel_steer_or_stop_through_agentd_hits_the_wrong_prompt() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..rounds(1, 68) {
        let home = Home::new(counting_model());
        home.agentd(&["start", "a"]).success();
        for _ in 0..50 {
            let race = [
                "agentd cancel a $n",
                "agentd send a --steer left",
                "agentd stop a; agentd start a",
            ][random.usize(..3)];
            home.shell(&format!(
                "n=$(agentd send a 'work, raced'); {race}; agentd send a --wait 'work, spared'"
            ))
            .success();
        }
        let trace = home.trace("a");
        assert_each_turn_has_one_result(&trace);
        let turns = named(&trace, "agent_start")
            .into_iter()
            .zip(named(&trace, "result"));
        let unraced: Vec<_> = turns
            .filter(|(start, _)| start["data"]["prompt"] != "work, raced")
            .collect();
        assert!(
            unraced.len() >= 50
                && unraced
                    .iter()
                    .all(|(_, result)| result["outcome"] == "completed")
        );
    }
}

#[test]
fn every_prefix_of_an_inbox_runs_each_whole_prompt_once() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd stop a; for p in é😀 two three; do agentd send a $p; done; agentd cancel a 2; agentd start a; agentd wait a; agentd stop a").success();
    let whole = std::fs::read(home.root.join("state/agents/a/inbox.jsonl")).unwrap();
    let trace = home.read("../state/agents/a/events.jsonl");
    for cut in cuts(&whole) {
        let kept = String::from_utf8_lossy(&whole[..cut]);
        let records: Vec<Value> = kept.lines().filter_map(|line| line.parse().ok()).collect();
        // The trace as it was then: it has a turn only once that turn's dispatch is whole.
        let turns = named(&records, "dispatch").len();
        home.write("../state/agents/a/inbox.jsonl", &whole[..cut]);
        home.write(
            "../state/agents/a/events.jsonl",
            trace
                .split_inclusive('\n')
                .take(2 + 5 * turns + usize::from(turns > 0))
                .collect::<String>(),
        );
        home.shell("agentd start a; agentd send a last --wait; agentd stop a")
            .stdout("echo: last\n");
        let is_cancelled = |n: &Value| {
            records
                .iter()
                .any(|record| record["n"] == *n && record["outcome"] == "cancelled")
        };
        let due = named(&records, "prompt")
            .into_iter()
            .filter(|prompt| !is_cancelled(&prompt["n"]))
            .map(|prompt| prompt["text"].clone());
        assert_eq!(
            column(&home.trace("a"), "agent_start", "prompt"),
            due.chain([json!("last")]).collect::<Value>(),
            "cut at {cut}"
        );
    }
}

#[test]
fn a_full_disk_refuses_a_prompt_and_leaves_the_inbox_usable() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; ulimit -f 4; seq 10000 | agentd send a")
        .code(1)
        .stdout("")
        .stderr(contains("cannot write"));
    home.shell("agentd send a hi; agentd wait a 1")
        .stdout("1\necho: hi\n");
}

#[test]
fn calls_and_results_always_pair_whatever_the_model_does() {
    for seed in 0..rounds(12, 500) as u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let home =
            Home::new(json!({"replies": random_replies(&mut random), "summary": {"text": "gist"}}));
        for _ in 0..4 {
            let flags = [
                "--run-id=r",
                "--retries=0",
                "--context-window=3000",
                "--max-iter=3",
                "--provider",
                PROVIDERS[random.usize(..3)],
            ];
            home.converse(&flags, &["go", "on"]);
        }
        assert_eq!(
            home.received().iter().find_map(|received| received.flaw()),
            None,
            "seed {seed}"
        );
    }
}

#[test]
fn frames_are_the_same_however_the_bytes_arrive() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    for seed in 0..rounds(300, 100_000) as u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..5)).collect();
        let pieces: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
        let frame = |(index, piece): (usize, &&[u8])| match piece.to_vec() {
            piece if piece.len() > 6 => Some(Frame::TooLong),
            piece if index + 1 < pieces.len() => Some(Frame::Whole(piece)),
            piece => (!piece.is_empty()).then_some(Frame::Unterminated(piece)),
        };
        let expected: Vec<Frame> = pieces.iter().enumerate().filter_map(frame).collect();

        let (mut writer, reader) = tokio::io::duplex(random.usize(1..20));
        let sent = bytes.clone();
        runtime.spawn(async move { tokio::io::AsyncWriteExt::write_all(&mut writer, &sent).await });
        let mut frames = Frames::new(reader, 0, 6);
        assert_eq!(
            std::iter::from_fn(|| runtime.block_on(frames.next()).unwrap()).collect::<Vec<_>>(),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn memory_and_descriptors_stay_flat_over_a_long_life() {
    let mut script = counting_model();
    script["summary"] = json!({"text": "gist"});
    let home = Home::new(script);
    let mut agent = home.session(&["--context-window=4000"]);
    let pid = agent.child.id();
    let mut stretch = || {
        let started = std::time::Instant::now();
        for turn in 0..rounds(100, 2000) {
            assert_eq!(
                agent.ask(&format!(
                    "{} {}",
                    if turn % 5 == 0 { "work" } else { "talk" },
                    "filler ".repeat(60)
                ))["outcome"],
                "completed"
            );
        }
        assert!(!named(&std::mem::take(&mut agent.seen), "compaction").is_empty());
        (
            memory_kb(pid, "RssAnon"),
            std::fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .count(),
            started.elapsed(),
        )
    };
    let stretches: Vec<_> = (0..5).map(|_| stretch()).collect();
    // The time is for `scripts/soak` to show. Only a benchmark may judge it.
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("kB, descriptors and time of each fifth: {stretches:?}\n").as_bytes(),
    )
    .unwrap();
    assert!(stretches[4].0 < stretches[0].0 + 300 && stretches[4].1 <= stretches[0].1 + 1);
}
