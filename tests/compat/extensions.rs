//! Other people's extensions, on real pi and on the host.

use crate::beside::{Case, agree_until, assert_all_same};
use crate::pi::*;
use crate::support::*;

/// Each needs a package that pi does not ship, so pi cannot load them either.
const UNLOADABLE: [&str; 1] = ["gondolin"];

fn examples() -> std::path::PathBuf {
    peers().join(format!(
        "pi-{NEW}/node_modules/@earendil-works/pi-coding-agent/examples/extensions"
    ))
}

/// What sets off an example, where a prompt and the usual calls do not.
fn exercise(example: &str, case: &mut Case) -> Vec<Value> {
    let mut prompts = |steps: &[&str], shown: &str| {
        case.steps = steps.iter().map(|step| step.to_string()).collect();
        case.shows.push(shown.into());
    };
    let calling = |name: &str, args: Value| vec![json!({"name": name, "args": args})];
    match example {
        "hello" => return calling("hello", json!({"name": "you"})),
        "todo" => return calling("todo", json!({"action": "add", "text": "sweep"})),
        "with-deps" => return calling("parse_duration", json!({"duration": "2 days"})),
        "truncated-tool" => return calling("rg", json!({"pattern": "written"})),
        "question" => return calling("question", json!({"question": "?", "options": []})),
        "tic-tac-toe" => return calling("tic_tac_toe_see_board", json!({})),
        "permission-gate" => {
            prompts(&["one"], "Dangerous command");
            return calling("bash", json!({"command": "rm -rf absent"}));
        }
        "protected-paths" => {
            prompts(&["one"], "is protected");
            return calling("write", json!({"path": ".env", "content": ""}));
        }
        "pirate" => prompts(&["one", "/pirate", "two"], "PIRATE"),
        "plan-mode" => prompts(&["/plan", "one", "/plan", "two"], "PLAN MODE"),
        "dynamic-tools" => prompts(&["one", "/add-echo-tool shout", "two"], "shout"),
        "input-transform" => prompts(&["?quick why"], "briefly"),
        "inline-bash" => prompts(&["it is !{echo noon}"], "it is noon"),
        "send-user-message" => prompts(&["/ask what now", ""], "echo: "),
        "session-name" => prompts(&["/session-name mine", "one"], "mine"),
        "message-renderer" => prompts(&["/status all well", "one"], "all well"),
        "rpc-demo" => prompts(&["/rpc-input", "/rpc-editor", "one"], "typed"),
        "timed-confirm" => prompts(&["/timed", "/timed-select", "one"], "onfirmed"),
        "bookmark" => prompts(&["one", "/bookmark here", "two"], "here"),
        "reload-runtime" => prompts(&["one", "/reload-runtime", "two"], "echo: two"),
        _ => {}
    }
    Vec::new()
}

fn example_case(path: &std::path::Path) -> Case {
    let mut case = Case {
        name: path.file_stem().unwrap().to_str().unwrap().into(),
        flags: vec!["-e".into(), path.display().to_string()],
        prepare: "touch ~/.profile".into(),
        ..Case::default()
    };
    let mut calls = vec![
        json!({"name": "write", "args": {"path": "note", "content": "written"}}),
        json!({"name": "read", "args": {"path": "note"}}),
        json!({"name": "bash", "args": {"command": "echo ran"}}),
    ];
    calls.extend(exercise(&case.name.clone(), &mut case));
    // One to a reply, as pi would run them all at once.
    let replies: Value = calls.iter().map(|call| json!({"calls": [call]})).collect();
    case.model = Some(json!({"replies": replies}));
    case
}

#[test]
#[ignore = "needs real pi"]
fn pis_example_extensions_do_on_the_host_what_they_do_on_pi() {
    let paths = std::fs::read_dir(examples()).unwrap();
    let paths = paths.map(|entry| entry.unwrap().path());
    let mut cases: Vec<Case> = paths
        .filter(|path| !path.ends_with("README.md"))
        .map(|path| example_case(&path))
        .collect();
    assert_eq!(cases.len(), 78);
    for case in cases.extract_if(.., |case| UNLOADABLE.contains(&&*case.name)) {
        let flags = ["--mode", "rpc", "-e", &case.flags[1]];
        for program in [SHIM, &real(NEW)] {
            let run = case.home().pipe(program, &flags, "");
            run.code(1).stderr(contains(&*case.name));
        }
    }
    assert_all_same(&cases, |case| case.on_host().unwrap_or_default());
}

/// Sends one prompt to the shim with that package, and waits for so many runs.
fn with_package(package: &str, files: Value, script: Value, runs: usize) -> (Home, Process) {
    let place = peers().join("pi-packages/node_modules").join(package);
    let mut case = Case {
        files: serde_json::from_value(files).unwrap(),
        model: Some(script),
        ..Case::default()
    };
    let settings = json!({"defaultProvider": "mock", "defaultModel": "m1", "packages": [place]});
    case.files
        .insert(".pi/agent/settings.json".into(), settings);
    let home = case.home();
    let mut shim = rpc(&home, SHIM, &["--session-id", "s"]);
    shim.send(json!({"type": "prompt", "message": "go"}));
    for _ in 0..runs {
        agree_until(&mut shim, "agent_settled");
        home.write("go", "");
    }
    assert_eq!(shim.close(), Some(0));
    home.agentd(&["replay", "s", "--verify"]).success();
    (home, shim)
}

fn outputs(home: &Home) -> Vec<String> {
    serde_json::from_value(column(&home.trace("s"), "tool_result", "output")).unwrap()
}

#[test]
#[ignore = "needs real pi"]
fn pi_web_access_fetches_a_page() {
    let site = Home::new(json!({"loaded_window": 4242}));
    let url = format!("{}/api/ps", site.model.base_url);
    let files = json!({".pi/agent/web-search.json": {"ssrf": {"allowRanges": ["127.0.0.1/32"]}}});
    let fetch = call("fetch_content", json!({"url": url, "mode": "raw"}));
    let (home, _) = with_package("pi-web-access", files, json!({"replies": [fetch]}), 1);
    assert!(outputs(&home)[0].contains("4242"), "{:?}", outputs(&home));
}

#[test]
#[ignore = "needs real pi"]
fn pi_subagents_gets_an_answer_from_a_child() {
    let files = json!({
        ".pi/agent/agents/parrot.md": "---\nname: parrot\ndescription: Repeats\n---\nRepeat it.",
    });
    let script = json!({
        "replies": [call("subagent", json!({"agent": "parrot", "task": "say polly", "async": false}))],
        "rules": [{"when": "say polly", "text": "a cracker"}],
    });
    let (home, _) = with_package("pi-subagents", files, script, 1);
    assert!(
        outputs(&home)[0].contains("a cracker"),
        "{:?}",
        outputs(&home)
    );
}

#[test]
#[ignore = "needs real pi"]
fn pi_permission_system_denies_and_asks() {
    let rules = json!({"permission": {"*": "allow", "bash": {"*": "ask", "touch *": "deny"}}});
    let files = json!({".pi/agent/extensions/pi-permission-system/config.json": rules});
    let script = json!({"replies": [bash("touch denied"), bash("mkdir asked")]});
    let (home, shim) = with_package("@gotgenes/pi-permission-system", files, script, 1);
    assert!(!home.work.join("denied").exists() && home.work.join("asked").exists());
    let dialogs = shim.seen.iter().filter(|event| event["method"] == "select");
    assert_eq!(dialogs.count(), 1);
}

#[test]
#[ignore = "needs real pi"]
fn pi_processes_wakes_the_agent_when_a_job_ends() {
    let job = format!("{GATED}; exit 7");
    let start = call(
        "process",
        json!({"action": "start", "name": "slow-job", "command": job}),
    );
    let (home, _) = with_package(
        "@aliou/pi-processes",
        json!({}),
        json!({"replies": [start]}),
        2,
    );
    let prompts = column(&home.trace("s"), "agent_start", "prompt");
    assert!(
        prompts[1].as_str().unwrap().contains("slow-job"),
        "{prompts}"
    );
}
