//! A real pi session. It is other people's data, and is not in this project.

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
