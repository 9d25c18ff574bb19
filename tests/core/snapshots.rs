//! `diff`, `undo` and `fork --folder`.

use crate::support::*;

/// An agent in a repository, whose model runs each prompt that is a key of `commands`.
pub fn in_repository(commands: &[(&str, &str)]) -> Home {
    let rule = |(when, command): &(&str, &str)| json!({"when": format!("do {when}"), "calls": bash(command)["calls"]});
    let home = Home::new(
        json!({"rules": commands.iter().map(rule).collect::<Value>(), "default": {"text": "Done."}}),
    );
    home.shell(
        "git init -q; git config user.name test; git config user.email test@example.com
        echo one >kept; echo two >doomed; echo '*.log' >.gitignore; git add -A; git commit -qm first
        echo mine >untracked; agentd start a",
    )
    .success();
    home
}

pub fn fingerprint(home: &Home, folder: &str) -> String {
    let listing =
        "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
    home.shell(&format!("cd {folder}; {listing}"))
        .success()
        .text()
}

#[test]
fn undo_reverts_just_that_turn_tells_the_model_and_can_be_undone() {
    let mess = "echo changed >kept; rm doomed untracked; mkdir -p new/deep doomed; echo x >'new/deep/a b*'; \
                echo y >doomed/file; ln -s /etc link; echo z >>private; printf 'a\\r\\nb\\n' >>crlf; chmod +x .gitignore";
    let home = in_repository(&[("mess", mess), ("other", "echo other >other")]);
    home.shell("echo secret >private; chmod 600 private; printf 'c\\r\\n' >crlf; echo '* text=auto' >.gitattributes").success();
    let users_git = || fingerprint(&home, ".git");
    let (git_before, before) = (users_git(), fingerprint(&home, "."));
    home.shell("agentd send a --wait 'do mess'").success();
    let after = fingerprint(&home, ".");
    home.shell("agentd send a --wait talk; agentd diff a")
        .stdout(
            contains("-one\n+changed")
                .and(contains("-mine"))
                .and(contains("new/deep/a b*")),
        )
        .stderr(contains("prompt 1"));

    home.agentd(&["undo", "a"])
        .success()
        .stdout(contains("undid prompt 1"));
    assert_eq!(fingerprint(&home, "."), before);
    home.agentd(&["undo", "a"]).success();
    assert_eq!(fingerprint(&home, "."), after);

    home.shell("agentd send a --wait 'do other'; echo by-hand >hand; agentd stop a; agentd undo a 1; cat kept other hand")
        .success()
        .stdout(contains("one\nother\nby-hand\n"));
    home.shell("agentd start a; agentd send a --wait next; agentd replay a --verify")
        .success();
    let received = home.last_received();
    assert!(
        texts(&received)
            .iter()
            .rev()
            .nth(1)
            .unwrap()
            .contains("has undone prompt 1")
    );
    assert_eq!(users_git(), git_before);
    home.shell("agentd replay a --html ../page.html; cat ../page.html")
        .stdout(contains(r#"<span class="added">+changed</span>"#));
}

#[test]
fn undo_refuses_whole_if_a_file_has_changed_since_or_a_turn_is_running() {
    let home = in_repository(&[("both", "echo a >kept; echo b >doomed"), ("wait", GATED)]);
    home.shell("agentd send a --wait 'do both'; echo later >>kept; agentd undo a")
        .code(1)
        .stderr(contains("changed since: kept"));
    assert_eq!(home.read("doomed"), "b\n");
    home.shell("agentd send a 'do wait'").success();
    home.await_file("started");
    home.agentd(&["undo", "a", "1"])
        .code(1)
        .stderr(contains("is in a turn"));
    home.agentd(&["diff", "a", "2"])
        .stdout(contains("b/started"));
    home.write("go", "");
}

#[test]
fn what_a_snapshot_cannot_see_is_named_and_never_deleted() {
    let hiding =
        "echo more >>a.log; : >.gitignore; echo small >big; truncate -s 20M kept; echo x >nested/x";
    let home = in_repository(&[("it", hiding)]);
    home.shell("echo precious >a.log; truncate -s 20M big; git init -q nested; agentd send a --wait 'do it'").success();
    home.agentd(&["diff", "a"])
        .stderr(contains("not looked at: big, kept, nested/"));
    home.agentd(&["undo", "a"])
        .success()
        .stderr(contains("a.log, big, kept"));
    assert_eq!(
        [
            home.read("a.log"),
            home.read("big"),
            home.read(".gitignore")
        ],
        ["precious\nmore\n", "small\n", "*.log\n"]
    );
    assert_eq!(home.work.join("kept").metadata().unwrap().len(), 20 << 20);
}

#[test]
fn undo_refuses_whole_if_it_would_have_to_remove_a_later_file() {
    let swap = "rm doomed; mkdir doomed; echo x >doomed/x";
    for (turn, later) in [
        (swap, "doomed/ignored.log"),
        (swap, "doomed/untracked"),
        ("rm doomed; echo doomed >>.gitignore", "doomed"),
        ("rm -r folder.d; echo '*.d' >>.gitignore", "folder.d"),
    ] {
        let home = in_repository(&[("it", turn)]);
        home.shell("mkdir folder.d; touch folder.d/x; agentd send a --wait 'do it'")
            .success();
        home.write(later, "precious");
        let before = fingerprint(&home, ".");
        home.agentd(&["undo", "a"])
            .code(1)
            .stderr(contains(format!("changed since: {later}\n")));
        assert_eq!(fingerprint(&home, "."), before);
    }
}

#[test]
fn what_was_there_before_is_never_taken_for_new() {
    let turn = r"rm venv/.gitignore; : >.git/info/exclude; mv data moved; echo small >$'big\xfe'; touch logs/new";
    let home = in_repository(&[("it", turn)]);
    home.shell(
        r"mkdir -p venv data logs .git/info; echo '*' >venv/.gitignore; printf 'secret\ndata/\n' >.git/info/exclude
        touch venv/x secret data/x logs/old.log; truncate -s 20M $(printf 'big\376')
        agentd send a --wait 'do it'; agentd undo a; ls venv/x secret moved/x big*; test ! -e logs/new",
    )
    .success()
    .stderr(contains("moved/x, secret, venv/x"));
}

#[test]
fn a_snapshot_ignores_what_git_ignores_when_the_turn_begins() {
    let home = in_repository(&[
        ("hide", "echo untracked >>.gitignore"),
        ("edit", "echo edited | tee untracked secret forced.log"),
    ]);
    home.shell(
        "mkdir -p .git/info; echo secret >.git/info/exclude; git worktree add -q ../linked; cd ../linked
        touch untracked secret forced.log; git add -f forced.log; agentd start b
        agentd send b --wait 'do hide'; agentd send b --wait 'do edit'",
    )
    .success();
    home.shell("agentd diff b | grep '^+'")
        .stdout("+++ b/forced.log\n+edited\n");
    home.shell("agentd fork b c --folder ../again >&2; ls ../again")
        .stdout("doomed\nforced.log\nkept\n");
}

#[test]
fn undo_keeps_the_working_folder_and_keeps_private_files_private() {
    let home = in_repository(&[("make", "touch new"), ("remove", "rm -r keys")]);
    home.shell(
        "mkdir sub; cd sub; agentd start b; agentd send b --wait 'do make'; agentd undo b
        mkdir -m 700 keys; install -m 600 /dev/null keys/id; agentd send b --wait 'do remove'; agentd undo b
        stat -c %a keys keys/id",
    )
    .success()
    .stdout(contains("700\n600\n"));
}

#[test]
fn nothing_that_the_repository_configures_is_run() {
    let home = in_repository(&[("it", "echo changed >kept")]);
    home.shell(
        "git config core.fsmonitor 'touch ~/ran'; git config filter.x.clean 'touch ~/ran; cat'
        echo '* filter=x' >.gitattributes; agentd send a --wait 'do it'; agentd undo a; test ! -e ~/ran",
    )
    .success();
}

#[test]
fn only_a_turn_that_may_change_files_in_a_work_tree_takes_any() {
    let home = in_repository(&[("it", "echo changed >kept")]);
    home.shell("mkdir ../plain; agentd start b --cwd ../plain; agentd start c --no-snapshots")
        .success();
    home.shell("agentd send a --wait talk; agentd send b --wait 'do it'; agentd send c --wait 'do it'; agent 'do it'").success();
    home.shell("find ../state -name snapshots").stdout("");
    home.agentd(&["diff", "a", "1"])
        .code(1)
        .stderr(contains("prompt 1 has no change on record"));
}

#[test]
fn a_turn_that_crashed_can_be_undone_too() {
    let home = in_repository(&[("it", "echo changed >kept; touch started; sleep 600")]);
    home.shell("agentd send a 'do it'").success();
    home.await_file("started");
    kill(home.status("a")["pid"].as_u64().unwrap(), Signal::SIGKILL);
    home.shell("agentd wait a 1 || true; agentd undo a 1; agentd replay a --verify")
        .success();
    assert_eq!(home.read("kept"), "one\n");
}

#[test]
fn a_fork_gets_the_folder_as_it_was_and_leaves_the_original_alone() {
    let home = in_repository(&[
        ("first", "echo first >../kept; echo 1 >made"),
        ("second", "echo 2 >made; rm old"),
        // In the same second as the turn's start, or before it.
        (
            "commit",
            "GIT_COMMITTER_DATE='1 Jan 2020 00:00' git -c user.name=a -c user.email=a@example.com commit -qm later --allow-empty",
        ),
    ]);
    home.shell("mkdir sub; echo old >sub/old; agentd set a cwd=sub writable=..; agentd send a --wait 'do first'; echo hand >sub/hand")
        .success();
    let (seq, then) = (home.trace("a").len(), fingerprint(&home, "sub"));
    home.shell(&format!(
        "agentd send a --wait 'do second'; agentd send a --wait 'do commit'; git log -1 | grep later && agentd fork a b --at {seq} --folder ../again"
    ))
    .success();
    assert_eq!(fingerprint(&home, "../again/sub"), then);
    home.shell("git -C ../again log --format=%s; agentd start b; agentd undo b")
        .stdout("first\n")
        .stderr(contains("not the agent's working folder"));
    home.shell("agentd send b --wait 'do second'; agentd undo b; cat ../again/sub/made sub/made")
        .success()
        .stdout(contains("1\n2\n"));
    home.agentd(&["fork", "a", "c", "--folder", "../again"])
        .code(1)
        .stderr(contains("not empty"));
}

#[test]
fn a_fork_from_before_the_first_commit_has_none() {
    // The commit bears the second in which the turn's snapshot was recorded.
    let commit = r#"at=$(grep '"snapshot"' ../state/agents/a/events.jsonl | tail -1 | jq -r .timestamp)
        git add -A; GIT_COMMITTER_DATE=$at git commit -qm first"#;
    let home = in_repository(&[("it", commit)]);
    home.shell("git update-ref -d HEAD; agentd send a --wait talk")
        .success();
    let seq = home.trace("a").len();
    home.shell(&format!(
        "agentd send a --wait 'do it' >&2; git log --format=%s; agentd fork a b --at {seq} --folder ../again >&2; \
         git -C ../again rev-parse --verify HEAD"
    ))
    .failure()
    .stdout("first\n");
}

#[test]
fn gc_forgets_old_snapshots_and_later_ones_still_work() {
    let home = in_repository(&[("first", "echo a >kept"), ("second", "echo b >doomed")]);
    home.shell("agentd send a --wait 'do first'; agentd gc --older-than 0")
        .stdout(contains("2 snapshots"));
    home.agentd(&["undo", "a", "1"])
        .code(1)
        .stderr(contains("snapshot is gone"));
    home.shell("agentd send a --wait 'do second'; agentd undo a; cat kept doomed")
        .success()
        .stdout(contains("a\ntwo\n"));
}

#[test]
fn a_fork_in_the_midst_of_a_change_cannot_undo_what_came_later() {
    let home = in_repository(&[("write", "echo new >written")]);
    home.shell("agentd send a --wait 'do write'; echo later >later")
        .success();
    let call = &named(&home.trace("a"), "tool_result")[0]["seq"].to_string();
    home.shell(&format!(
        "agentd fork a b --at {call}; agentd start b; agentd undo b"
    ))
    .failure()
    .stderr(contains("forked before"));
    assert_eq!(home.read("later"), "later\n");
}

#[test]
fn a_file_that_grows_too_large_is_not_shown_as_deleted() {
    let home = in_repository(&[("grow", "head -c 17M /dev/zero >>kept; echo new >other")]);
    home.shell("agentd send a --wait 'do grow'; agentd diff a")
        .stdout(contains("+new").and(contains("deleted").not()))
        .stderr(contains("not looked at: kept"));
}

#[test]
fn a_fork_with_its_own_folder_may_not_write_in_the_old_one() {
    let home = in_repository(&[("it", "echo new >docs/page")]);
    home.shell(
        "mkdir docs empty; touch docs/page; agentd set a writable=$PWD/docs writable=../work/empty
        agentd send a --wait 'do it'; agentd fork a b --folder ../copy; agentd start b",
    )
    .success();
    let spec = home.read("../state/agents/b/agent.md");
    assert!(
        spec.contains("copy/docs") && !spec.contains("work/docs") && !spec.contains("work/empty"),
        "{spec}"
    );
}

#[test]
fn an_age_without_a_unit_removes_nothing() {
    Home::new(json!({}))
        .agentd(&["gc", "--older-than", "30"])
        .code(2)
        .stderr(contains("needs a unit"));
}

#[test]
fn an_undo_whose_sender_was_killed_is_called_off() {
    let home = in_repository(&[("edit", "echo changed >kept")]);
    home.shell("agentd send a --wait 'do edit'").success();
    let supervisor = home.status("a")["supervisor_pid"].as_u64().unwrap();
    kill(supervisor, Signal::SIGSTOP);
    let undo = Process::spawn(home.command("agentd", &["undo", "a"]));
    home.await_file("../state/agents/a/undo");
    drop(undo);
    kill(supervisor, Signal::SIGCONT);

    home.shell("agentd send a --wait talk; agentd restart a")
        .success();
    assert_eq!(home.read("kept"), "changed\n");
    home.agentd(&["undo", "a"]).success();
    assert_eq!(home.read("kept"), "one\n");
}

#[test]
fn diff_works_with_more_left_out_than_a_command_line_holds() {
    let home = in_repository(&[("edit", "echo changed >kept")]);
    let folder = home.work.join(vec!["long".repeat(60); 12].join("/"));
    std::fs::create_dir_all(&folder).unwrap();
    for number in 0..1200 {
        let sparse = std::fs::File::create(folder.join(number.to_string())).unwrap();
        sparse.set_len(17 << 20).unwrap();
    }
    home.shell("agentd send a --wait 'do edit'; agentd diff a 2>/dev/null")
        .success()
        .stdout(contains("+changed"));
}

#[test]
fn a_file_with_an_odd_name_that_grows_too_large_is_not_shown_as_deleted() {
    let home = in_repository(&[("grow", r"truncate -s 17M $'\xff.big'; echo changed >kept")]);
    home.shell(r"echo small >$'\xff.big'; agentd send a --wait 'do grow'; agentd diff a")
        .stdout(contains("+changed").and(contains("deleted").not()));
}
