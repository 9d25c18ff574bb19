//! What confined tools can and cannot do.

use crate::support::*;

/// Its home folder is no temporary one, as a real one is not.
fn home(replies: Value) -> Home {
    let parent = format!("{}/.cache/omni-agent/tests", std::env::var("HOME").unwrap());
    std::fs::create_dir_all(&parent).unwrap();
    let home = Home::inside(&parent, json!({"replies": replies}));
    home.shell("mkdir ../tmp ../other; echo mine >../other/file")
        .success();
    let temp = home.root.join("tmp");
    home.with("TMPDIR", temp.to_str().unwrap())
}

fn commands(commands: &[&str]) -> Home {
    home(commands.iter().map(|command| bash(command)).collect())
}

fn results(home: &Home, flags: &[&str]) -> Vec<(bool, String)> {
    let events = home.converse(flags, &["go"]);
    let result = |event: &&Value| {
        (
            event["success"] == true,
            event["output"].as_str().unwrap().into(),
        )
    };
    named(&events, "tool_result").iter().map(result).collect()
}

fn assert_all(succeed: bool, results: &[(bool, String)]) {
    assert!(!results.is_empty());
    for (index, (success, output)) in results.iter().enumerate() {
        assert_eq!(*success, succeed, "call {index}: {output}");
    }
}

#[test]
fn nothing_outside_can_be_changed_at_any_level_of_landlock() {
    for level in ["1", "2", "3"] {
        let home = home(json!([
            call("write", json!({"path": "../new", "content": "x"})),
            call("write", json!({"path": "link/file", "content": "x"})),
            call(
                "edit",
                json!({"path": "../other/file", "oldText": "mine", "newText": "x"})
            ),
            bash("echo x >>../other/file"),
            bash("rm link/file"),
            bash("mv ../other/file ."),
            bash("ln ../other/file hard"),
            bash("mkdir ../.config/agent/skills"),
            bash("echo {} >../.config/agent/hooks.json"),
            bash("touch $AGENTD_STATE_DIR/runs/x"),
            bash("cat ../.config/agent/models.yaml"),
            call("read", json!({"path": "../.config/agent/env"})),
            bash("cat $AGENTD_STATE_DIR/token"),
            bash("cat /proc/$PPID/environ"),
        ]));
        home.shell("ln -s ../other link").success();
        for path in [
            "../.config/agent/models.yaml",
            "../.config/agent/env",
            "../state/token",
        ] {
            home.write(path, "");
        }
        let home = home.with("AGENT_LANDLOCK_LEVEL", level);
        let results = results(&home, &[]);
        assert_all(false, &results);
        assert!(
            results[0].1.contains("--writable") && results[3].1.contains("--writable"),
            "{results:?}"
        );
        assert_eq!(home.read("../other/file"), "mine\n");
    }
}

#[test]
fn settings_widen_and_narrow_it() {
    let outside = "echo x >>../other/file";
    assert_all(
        true,
        &results(&commands(&[outside]), &["--writable=../other"]),
    );
    assert_all(true, &results(&commands(&[outside]), &["--sandbox=off"]));
    assert_all(
        false,
        &results(&commands(&["touch here"]), &["--sandbox=read-only"]),
    );
    assert_all(
        true,
        &results(
            &commands(&["mktemp && cat ../other/file"]),
            &["--sandbox=read-only"],
        ),
    );
    commands(&[])
        .agent(&["--writable=absent", "go"])
        .code(2)
        .stderr(contains("absent"));
}

#[test]
fn our_own_folders_stay_closed_below_a_writable_one() {
    let home = commands(&[
        "touch ../other/new && mktemp",
        "touch $AGENTD_STATE_DIR/x",
        "mv ../state ../moved",
    ]);
    let successes: Vec<bool> = results(&home, &["--writable=.."])
        .iter()
        .map(|one| one.0)
        .collect();
    assert_eq!(successes, [true, false, false]);

    // This one is all in the temporary folder.
    let home = Home::replying(json!([
        bash("mktemp"),
        bash("touch here"),
        bash("touch ../state/x")
    ]));
    let successes: Vec<bool> = results(&home, &["--sandbox=read-only"])
        .iter()
        .map(|one| one.0)
        .collect();
    assert_eq!(successes, [true, false, false]);
}

#[test]
fn a_file_that_appears_while_the_agent_runs_can_be_read() {
    let home = home(json!([bash("true"), {"text": "one"}, bash("cat ../late")]));
    let mut agent = home.session(&[]);
    agent.ask("one");
    home.write("../late", "here");
    agent.prompt("two");
    assert_eq!(agent.until("tool_result")["output"], "here");
}

#[test]
fn the_network_is_open_unless_it_is_closed() {
    let reach = "curl -sS $AGENT_BASE_URL/nothing";
    let datagram = "echo x >/dev/udp/127.0.0.1/9";
    assert_all(true, &results(&commands(&[reach, datagram]), &[]));
    for sandbox in ["--sandbox=workspace", "--sandbox=off"] {
        let results = results(&commands(&[reach, datagram]), &["--no-network", sandbox]);
        assert_all(false, &results);
        assert!(
            results
                .iter()
                .all(|(_, output)| output.contains("--no-network")),
            "{results:?}"
        );
    }
}

#[test]
fn a_kernel_that_cannot_confine_is_named_at_the_start() {
    let home = commands(&[]).with("AGENT_LANDLOCK_LEVEL", "0");
    home.agent(&["go"])
        .code(2)
        .stderr(contains("--sandbox off"));
    home.agent(&["--sandbox=off", "go"]).success();
}

const GIT: &str = "git -c user.name=n -c user.email=n@example.com";

#[test]
fn git_works_in_a_subfolder_a_worktree_and_a_submodule_but_a_forged_link_gives_nothing() {
    let commit = format!("echo >f && git add f && {GIT} commit -m m");
    let repository =
        format!("git init -q ../main && {GIT} -C ../main commit -q --allow-empty -m m");
    for set_up in [
        "git init -q ..".to_owned(),
        format!("{repository} && git -C ../main worktree add -q ../work"),
        format!(
            "{repository} && git init -q .. && cd .. && rmdir work && git -c protocol.file.allow=always submodule -q add ./main work"
        ),
    ] {
        let home = commands(&[&commit]);
        home.shell(&set_up).success();
        assert_all(true, &results(&home, &[]));
    }
    let home = commands(&["touch ../main/.git/hooks/pre-commit"]);
    home.shell(&format!("{repository}; echo 'gitdir: ../main/.git' >.git"))
        .success();
    assert_all(false, &results(&home, &[]));
}

#[test]
#[ignore = "needs Node"]
fn ordinary_work_just_works_also_for_a_user_who_is_not_root() {
    let work = [
        "python3 -m venv --without-pip venv && venv/bin/python -c 'import tempfile; tempfile.TemporaryFile()'",
        "mkdir dep && echo '{\"name\":\"dep\",\"version\":\"1.0.0\"}' >dep/package.json && npm pack ./dep && npm install --offline --no-audit ./dep-1.0.0.tgz && test -d node_modules/dep",
        "cargo new -q --vcs none demo && echo '[workspace]' >>demo/Cargo.toml && cd demo && cargo build --offline",
        "python3 -u -m http.server --bind 127.0.0.1 0 >served 2>&1 & echo $! >pid",
        "until grep -q port served; do sleep 0.01; done; curl -sSf $(grep -o 'http://[0-9.:]*' served) && kill $(cat pid)",
        "script -qc tty /dev/null && cat <<END\nhere\nEND",
    ];
    let rustup = std::env::var("RUSTUP_HOME")
        .unwrap_or(format!("{}/.rustup", std::env::var("HOME").unwrap()));
    let mut home = commands(&work).with("RUSTUP_HOME", &rustup);
    home.tools = Some(peers().join("tools/bin"));
    assert_all(true, &results(&home, &[]));

    // Root's own programs may be out of that user's reach.
    let commit = format!("git init -q . && {GIT} commit --allow-empty -m m");
    let home = Home::replying(json!([
        bash(&commit),
        bash(work[0]),
        bash("touch ../state/x")
    ]));
    let as_other = "chown -R nobody ..; cp $(command -v agent) ..; setpriv --reuid=nobody --clear-groups --regid=65534 env PATH=/usr/bin:/bin ../agent";
    let agent = if nix::unistd::geteuid().is_root() {
        as_other
    } else {
        "agent"
    };
    let events = home.shell(&format!("{agent} --json go")).success().events();
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!([true, true, false])
    );
}

#[test]
fn a_link_in_place_of_a_writable_folder_opens_nothing_to_a_delegate() {
    let home = home(json!([
        bash("rmdir build; ln -s ../other build"),
        call("delegate", json!({"prompt": "toil"})),
        bash("touch tried ../other/new"),
    ]));
    home.shell("mkdir build").success();
    results(&home, &["--tools=bash,delegate", "--writable=build"]);
    home.shell("test -e tried && test ! -e ../other/new")
        .success();
}

#[test]
fn a_link_on_the_way_to_a_writable_folder_opens_nothing() {
    let home = commands(&["mv deep old; ln -s .. deep", "touch tried ../other/new"]);
    home.shell("mkdir -p deep/other").success();
    results(&home, &["--writable=deep/other"]);
    home.shell("test -e tried && test ! -e ../other/new")
        .success();
}

#[test]
fn a_denial_names_the_places_that_were_added() {
    let home = Home::replying(json!([bash("echo 'Permission denied'")]));
    home.write("docs/page", "");
    home.agent(&["--sandbox=read-only", "--writable=docs", "go"])
        .stdout(contains("/docs, $TMPDIR"));
}
