//! The tools that work on files.

use crate::support::*;

/// A home whose model makes these calls in one reply.
fn calling(calls: &[(&str, Value)]) -> Home {
    let calls: Value = calls
        .iter()
        .map(|(name, args)| json!({"name": name, "args": args}))
        .collect();
    Home::replying(json!([{"calls": calls}]))
}

fn outputs(home: &Home) -> Vec<String> {
    let events = home.converse(&["--tools", "all"], &["go"]);
    assert_eq!(column(&events, "result", "outcome"), json!(["completed"]));
    serde_json::from_value(column(&events, "tool_result", "output")).unwrap()
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    (
        "edit",
        json!({"path": path, "edits": [{"oldText": old, "newText": new}]}),
    )
}

#[test]
fn read_gives_a_window_and_says_how_to_go_on() {
    let reads = [
        (json!({"path": "@four"}), "a\nb\nc\nd\n"),
        (
            json!({"path": "four", "offset": "2", "limit": 2}),
            "b\nc\n\n[2 more lines in file. Use offset=4 to continue.]",
        ),
        (
            json!({"path": "four", "offset": 99}),
            "Offset 99 is beyond end of file (5 lines total)",
        ),
        (
            json!({"path": "long"}),
            "x\n\n[Showing lines 1-2000 of 3001. Use offset=2001 to continue.]",
        ),
        (
            json!({"path": "wide"}),
            "日\n\n[Showing lines 1-170 of 901 (50.0KB limit). Use offset=171 to continue.]",
        ),
        (
            json!({"path": "line"}),
            "[Line 1 is 195.3KB, exceeds 50.0KB limit. Use bash: sed -n '1p' line | head -c 51200]",
        ),
        (
            json!({"path": "binary"}),
            "is a binary file. Use bash to inspect it.",
        ),
        (
            json!({"path": "/dev/zero"}),
            "Not a regular file: /dev/zero",
        ),
        (
            json!({"path": "."}),
            "EISDIR: illegal operation on a directory, read",
        ),
    ];
    let home = calling(&reads.clone().map(|(args, _)| ("read", args)));
    home.write("four", "a\nb\nc\nd\n");
    home.write("long", "x\n".repeat(3000));
    home.write("wide", ("日".repeat(100) + "\n").repeat(900));
    home.write("line", "x".repeat(200_000) + "\nb");
    home.write("binary", b"\x7fELF\0\0");
    for (output, (_, ending)) in outputs(&home).iter().zip(reads) {
        assert!(
            output.ends_with(ending),
            "{ending} in {}",
            omni_agent::common::text::tail(output, 200)
        );
    }
}

#[test]
fn edit_changes_no_byte_outside_its_match() {
    let cases: [(&[u8], &str, &str, &[u8]); 6] = [
        (
            b"\xef\xbb\xbfone\r\ntwo\r\n\xff\nlast",
            "one\ntwo",
            "1\n2",
            b"\xef\xbb\xbf1\r\n2\r\n\xff\nlast",
        ),
        (
            b"\xef\xbb\xbfone\r\ntwo\r\n",
            "\u{feff}one",
            "1\n1",
            b"\xef\xbb\xbf1\r\n1\r\ntwo\r\n",
        ),
        (b"one\r\ntwo\r\n", "\ntwo", "\n2", b"one\r\n2\r\n"),
        (b"one\r\ntwo\r\n", "one\n", "", b"two\r\n"),
        (
            "‘keep’  \nsay “hi”  \nend  \n".as_bytes(),
            "say \"hi\"\nend",
            "x",
            "‘keep’  \nx  \n".as_bytes(),
        ),
        (b"aaa", "aa", "b", b"aaa"),
    ];
    for (before, old, new, after) in cases {
        let home = calling(&[edit("f", old, new)]);
        let file = home.write("f", before);
        outputs(&home);
        assert_eq!(
            std::fs::read(file).unwrap().escape_ascii().to_string(),
            after.escape_ascii().to_string()
        );
    }
}

#[test]
fn changes_keep_links_and_modes() {
    let home = calling(&[
        edit("soft", "a", "b"),
        edit("hard", "a", "longer"),
        ("write", json!({"path": "dangling", "content": "new"})),
    ]);
    home.shell("printf a >real; chmod 751 real; ln -s real soft; printf a >twin; ln twin hard; ln -s target dangling").success();
    outputs(&home);
    home.shell("cat real twin target; stat -c ' %a' real; readlink soft dangling; ls -A | wc -l")
        .stdout("blongernew 751\nreal\ntarget\n6\n");
}

#[test]
fn changes_to_one_file_go_in_order() {
    let mut calls = vec![("write", json!({"path": "deep/f", "content": "<0>"}))];
    calls.extend(
        (0..30).map(|step| edit("deep/f", &format!("<{step}>"), &format!("<{}>", step + 1))),
    );
    calls.push(("read", json!({"path": "deep/../deep/f"})));
    assert_eq!(outputs(&calling(&calls)).last().unwrap(), "<30>");
}

#[test]
fn a_failed_write_leaves_the_old_file_whole() {
    let big = "x".repeat(100_000);
    let home = calling(&[
        ("write", json!({"path": "f", "content": big})),
        edit("linked", "old", &big),
    ]);
    home.shell("printf old | tee f >linked; ln linked twin; ulimit -f 64; agent --no-trace go; cat f linked; ls -A")
        .stdout(contains("EFBIG").and(predicate::str::ends_with("oldoldf\nlinked\ntwin\n")));
}

#[test]
fn searches_leave_out_ignored_files() {
    let home = calling(&[
        ("grep", json!({"pattern": "NEE.LE$", "ignoreCase": true})),
        (
            "grep",
            json!({"pattern": "a.c", "literal": true, "context": 1, "glob": "*.rs"}),
        ),
        (
            "grep",
            json!({"pattern": ".", "path": "src/a.rs", "limit": 1}),
        ),
        ("grep", json!({"pattern": "absent"})),
        ("find", json!({"pattern": "*.rs"})),
        ("ls", json!({})),
    ]);
    home.write(".gitignore", "target\n");
    home.write("../.gitignore", "*\n");
    home.write("src/a.rs", "needle\na.c\nabc\n");
    home.write(".hidden", "needle");
    home.write("Zed.bin", "\0\nneedle");
    home.write("target/b.rs", "needle");
    home.write(".git/c.rs", "needle");
    assert_eq!(
        outputs(&home),
        [
            ".hidden:1: needle\nsrc/a.rs:1: needle",
            "src/a.rs-1- needle\nsrc/a.rs:2: a.c\nsrc/a.rs-3- abc",
            "a.rs:1: needle\n\n[1 matches limit reached. Use limit=2 for more, or refine pattern]",
            "No matches found",
            "src/a.rs",
            ".git/\n.gitignore\n.hidden\nsrc/\ntarget/\nZed.bin",
        ]
    );
}

#[test]
fn bad_calls_get_errors_and_never_run() {
    let home = calling(&[
        ("teleport", json!({})),
        ("bash", json!("{\"command\": \"touch ran")),
        ("bash", json!("[1]")),
        (
            "bash",
            json!(format!(
                r#"{{"command":"touch ran","a":{}{}}}"#,
                "[".repeat(125),
                "]".repeat(125)
            )),
        ),
        ("bash", json!({"command": 7})),
    ]);
    let outputs = outputs(&home);
    assert_eq!(outputs[0], "Tool teleport not found");
    assert!(
        outputs[1..]
            .iter()
            .all(|output| output.starts_with("Validation failed for tool \"bash\":"))
    );
    assert!(!home.work.join("ran").exists());
}

#[test]
fn a_call_sees_all_that_the_calls_before_it_did() {
    let mut calls = Vec::new();
    for step in 0..20 {
        let command = format!("sleep 0.00{}; echo {step} >f", step % 3);
        calls.push(("bash", json!({"command": command})));
        calls.push(("grep", json!({"pattern": ".", "path": "f"})));
        calls.push(edit("f", "\n", " edited\n"));
        calls.push(("bash", json!({"command": "cat f"})));
    }
    for (step, outputs) in outputs(&calling(&calls)).chunks(4).enumerate() {
        assert_eq!(outputs[1], format!("f:1: {step}"));
        assert_eq!(outputs[3], format!("{step} edited\n"));
    }
}

#[test]
fn only_calls_that_change_nothing_start_together_and_at_most_eight() {
    let mut calls = vec![("ls", json!({})); 11];
    calls.extend(vec![("bash", json!({"command": "true"})); 2]);
    calls.extend([
        ("read", json!({"path": "f"})),
        ("find", json!({"pattern": "f"})),
    ]);
    let events = calling(&calls).converse(&["--tools=all"], &["go"]);
    let runs = events.chunk_by(|a, b| name(a) == name(b));
    let batches: Vec<usize> = runs
        .filter(|run| name(&run[0]) == "tool_call")
        .map(<[_]>::len)
        .collect();
    assert_eq!(batches, [8, 3, 1, 1, 2]);
}

#[test]
fn five_hundred_calls_in_one_reply_need_few_descriptors() {
    let mut calls = vec![("bash", json!({"command": "true"})); 250];
    calls.extend(vec![("ls", json!({})); 250]);
    let events = calling(&calls)
        .shell("ulimit -n 40; agent --tools all --json go")
        .success()
        .events();
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!(vec![true; 500])
    );
}

#[test]
fn arguments_are_read_as_they_are_plainly_meant() {
    let listed = json!([{"oldText": "b", "newText": "c"}]).to_string();
    let home = calling(&[
        ("edit", json!({"path": "f", "oldText": "a", "newText": "b"})),
        ("edit", json!({"path": "f", "edits": listed})),
        (
            "grep",
            json!({"pattern": "C", "ignoreCase": "true", "limit": "5", "glob": null}),
        ),
        ("edit", json!({"path": "f", "edits": [{"oldText": "c"}]})),
        ("read", json!({"path": "f", "limit": "many"})),
    ]);
    home.write("f", "a");
    let outputs = outputs(&home);
    assert_eq!(outputs[2], "f:1: c");
    assert!(outputs[3].contains("edits.newText: missing"));
    assert!(outputs[4].contains("limit: must be number"));
}

#[test]
fn even_an_error_is_bounded() {
    let home = calling(&[("read", json!({"path": "x".repeat(300_000)}))]);
    assert!(outputs(&home)[0].len() < 60_000);
}

#[test]
fn the_patch_of_an_edit_gives_the_same_file() {
    let numbers: String = (1..=40).map(|number| format!("line {number}.\n")).collect();
    let edits = json!([
        {"oldText": "line 1.\n", "newText": ""},
        {"oldText": "line 20.", "newText": "twenty\nand more"},
        {"oldText": "line 40.", "newText": "the end"},
    ]);
    for old in [
        numbers.clone(),
        numbers.trim_end().into(),
        numbers.replace('\n', "\r\n"),
    ] {
        let home = Home::replying(json!([call("edit", json!({"path": "a", "edits": edits}))]));
        home.write("a", &old);
        let details = column(&home.converse(&[], &["go"]), "tool_result", "details");
        let edited = home.read("a");
        home.write("a", &old);
        home.pipe(
            "git",
            &["apply", "-p0"],
            details[0]["patch"].as_str().unwrap(),
        )
        .success();
        assert!(edited != old && home.read("a") == edited);
    }
}

#[test]
fn a_glob_does_not_match_the_folders_above_the_working_one() {
    let home = calling(&[
        ("find", json!({"pattern": "work/**/*.rs"})),
        ("grep", json!({"pattern": "x", "glob": "!work/**"})),
        ("find", json!({"pattern": "work/*.rs", "path": "work"})),
    ]);
    assert!(home.work.ends_with("work"));
    home.write("work/inner.rs", "x");
    home.write("outer.rs", "x");
    assert_eq!(
        outputs(&home),
        ["work/inner.rs", "outer.rs:1: x", "inner.rs"]
    );
}

#[test]
fn a_pattern_finds_the_end_of_a_line_however_it_is_written() {
    let patterns = ["two$", r"two\r$", "old.*new"];
    let home = calling(&patterns.map(|pattern| ("grep", json!({"pattern": pattern}))));
    home.write("f", "one two\r\ntwo three\r\ntwo\nold\rnew\n");
    let found = outputs(&home);
    assert_eq!(found[..2], ["f:1: one two\nf:3: two", "f:1: one two"]);
    assert!(found[2].starts_with("f:4: old"), "{found:?}");
}

#[test]
fn a_search_that_reaches_its_limit_gives_the_first_paths() {
    let home = Home::replying(json!([
        call("grep", json!({"pattern": "needle", "limit": 3})),
        call("find", json!({"pattern": "*.txt", "limit": 3})),
    ]));
    for number in 0..900 {
        home.write(
            &format!("{:02}/{:02}.txt", number / 30, number % 30),
            "needle\nneedle\n",
        );
    }
    let events = home.converse(&["--tools=all"], &["go"]);
    let outputs = column(&events, "tool_result", "output");
    let first_lines = |place: usize| {
        outputs[place]
            .as_str()
            .unwrap()
            .lines()
            .take(3)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        first_lines(0),
        [
            "00/00.txt:1: needle",
            "00/00.txt:2: needle",
            "00/01.txt:1: needle"
        ]
    );
    assert_eq!(first_lines(1), ["00/00.txt", "00/01.txt", "00/02.txt"]);
}
