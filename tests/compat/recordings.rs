//! A real pi session, and set-ups shaped like public ones. They are other people's data, and are not in this project.

use crate::beside::{self, Case};
use crate::pi::*;
use crate::sessions::resumed;
use crate::support::*;

#[test]
#[ignore = "needs real pi, and SHARED_DATA, a folder that holds pi-sessions/"]
fn a_long_real_session_resumes_with_the_history_that_real_pi_sends() {
    let home = pi_home(json!({}));
    let session = std::fs::read_to_string(format!(
        "{}/pi-sessions/long.jsonl",
        std::env::var("SHARED_DATA").unwrap()
    ))
    .unwrap();
    let sent = |program: &str| {
        home.write(
            "long.jsonl",
            session.replacen("/home/user/project", home.work.to_str().unwrap(), 1),
        );
        resumed(&home, program, "long.jsonl")
    };
    let theirs = sent(&real(NEW));
    let ours = sent(SHIM);
    assert_eq!(
        omni_agent::common::json::first_difference(&json!(ours), &json!(theirs)),
        None
    );
    assert_eq!(ours.len(), 893);
    assert!(
        resumed(&home, &real(NEW), "long.jsonl").starts_with(&ours),
        "pi reads the file as the shim left it"
    );
}

#[test]
#[ignore = "needs real pi, and SHARED_DATA, a folder that holds pi_setups.py"]
fn set_ups_shaped_like_public_ones_behave_as_on_pi() {
    let shared = std::env::var("SHARED_DATA").unwrap();
    let write_all = format!("python3 {shared}/pi_setups.py ~/all $MODEL");
    let listing = Case {
        prepare: write_all.clone(),
        ..Case::default()
    };
    let home = listing.home();
    let mut cases = Vec::new();
    for entry in std::fs::read_dir(home.root.join("all")).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        let code = home.pipe("find", &[folder.to_str().unwrap(), "-name", "*.ts"], "");
        let has_code = !code.get_output().stdout.is_empty();
        let steps = match &*name {
            // It sends nothing. `a_proxy_is_never_bypassed` covers it.
            "proxy" => continue,
            "extension-wakes" => ["one", "", "two"],
            "extension-command" => ["one", "/ping", "two"],
            _ => ["one", "two", "three"],
        };
        let calls = [call("lookup", json!({})), bash("echo forbidden")];
        cases.push(Case {
            prepare: format!("{write_all}; rm -r ~/.pi; cp -r ~/all/{name}/. ~; cp -r ~/w/. ."),
            model: Some(json!({"replies": calls})),
            steps: steps.map(String::from).into(),
            runner: if has_code { "pi-host" } else { "agent" }.into(),
            name,
            ..Case::default()
        });
    }
    assert_eq!(cases.len(), 17);
    beside::assert_all_same(&cases, Case::on_shim_and_after_cutover);
}
