//! `agentd daemon`.

use std::net::TcpStream;

use crate::support::*;

pub struct Daemon<'a> {
    home: &'a Home,
    pub url: String,
    /// As a header.
    pub token: String,
    _process: Process,
}

impl<'a> Daemon<'a> {
    pub fn start(home: &'a Home) -> Self {
        let mut process = Process::spawn(home.command("agentd", &["daemon", "--port", "0"]));
        let url = process.line().unwrap();
        Self {
            home,
            url,
            token: format!(
                "authorization: Bearer {}",
                home.read("../state/token").trim()
            ),
            _process: process,
        }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// A request's head, but for the empty line that ends it.
    pub fn head(&self, method_and_path: &str) -> String {
        format!(
            "{method_and_path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{}\r\n",
            self.token
        )
    }

    pub fn request(&self, method: &str, path: &str, body: impl ToString) -> (u64, Value) {
        let url = format!("{}{path}", self.url);
        let args = [
            "-s",
            "--path-as-is",
            "-X",
            method,
            "-H",
            &self.token,
            "--data-binary",
            "@-",
            "-w",
            "\n%{http_code}",
            &url,
        ];
        let printed = self.home.pipe("curl", &args, body.to_string()).events();
        (printed[1].as_u64().unwrap(), printed[0].clone())
    }
}

#[test]
fn agents_are_driven_over_http_and_outlive_the_daemon() {
    let home = Home::new(json!({"rules": [{"when": "hang", "end": "hang"}]}));
    let daemon = Daemon::start(&home);
    assert!(daemon.url.starts_with("http://127.0.0.1:"));
    let (status, created) = daemon.request(
        "POST",
        "/agents",
        json!({"name": "a", "model": "m2", "cwd": home.root, "prompt": "one"}),
    );
    assert_eq!((status, &created["n"]), (201, &json!(1)));
    drop(daemon);

    let daemon = Daemon::start(&home);
    let answer = daemon.request(
        "POST",
        "/agents/a/send",
        json!({"message": "two", "wait": true}),
    );
    assert_eq!(
        answer,
        (
            200,
            json!({"n": 2, "outcome": "completed", "response": "echo: two"})
        )
    );
    assert_eq!(daemon.request("GET", "/agents", "").1[0]["turns"], 2);

    let events = format!("{}/agents/a/events", daemon.url);
    let mut stream = Process::spawn(home.command(
        "curl",
        &[
            "-sN",
            "-H",
            &daemon.token,
            "-H",
            "last-event-id: 10",
            &events,
        ],
    ));
    assert_eq!(stream.line().unwrap(), "id: 11");
    assert_eq!(
        daemon.request("POST", "/agents/a/send", json!({"message": "hang"})),
        (202, json!({"n": 3}))
    );
    while !stream.line().unwrap().contains("infer_start") {}
    assert_eq!(
        daemon.request("POST", "/agents/a/cancel", "").1,
        json!({"cancelled": 3})
    );
    while !stream.line().unwrap().contains("\"outcome\":\"cancelled\"") {}

    assert_eq!(
        daemon.request("POST", "/agents/a/stop", "").1["status"],
        "stopped"
    );
    assert_eq!(daemon.request("DELETE", "/agents/a", "").0, 200);
    assert_eq!(daemon.request("GET", "/agents/a", "").0, 404);
}

#[test]
fn errors_are_json_with_fitting_statuses() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agent --trace loose hi")
        .success();
    let mut daemon = Daemon::start(&home);
    for (method, path, body, status) in [
        ("POST", "/agents", json!({"name": "a"}).to_string(), 409),
        (
            "POST",
            "/agents",
            json!({"name": "../../b"}).to_string(),
            400,
        ),
        (
            "POST",
            "/agents",
            json!({"name": "b", "provider": "nobody"}).to_string(),
            400,
        ),
        ("POST", "/agents", "{".into(), 400),
        (
            "POST",
            "/agents/a/send",
            json!({"message": " "}).to_string(),
            400,
        ),
        ("POST", "/agents/a/send", "x".repeat((64 << 20) + 1), 413),
        (
            "POST",
            "/agents/b/send",
            json!({"message": "hi"}).to_string(),
            404,
        ),
        ("GET", "/agents/..%2F..%2Ftoken", String::new(), 400),
        ("GET", "/agents/loose/events", String::new(), 404),
        ("DELETE", "/agents/..", String::new(), 400),
        ("PUT", "/agents", String::new(), 405),
        ("GET", "/nothing", String::new(), 404),
    ] {
        let (got, error) = daemon.request(method, path, body);
        assert!(
            got == status && error["error"].is_string(),
            "{method} {path}: {got} {error}"
        );
    }
    for header in ["x: none", "authorization: Bearer wrong"] {
        daemon.token = header.into();
        assert_eq!(daemon.request("GET", "/agents", "").0, 401);
    }
    home.shell("chmod 644 ../state/token; agentd daemon --port 0")
        .code(2)
        .stderr(contains("others can read"));
}

#[test]
fn a_call_that_waits_is_shown_and_answered() {
    let home = Home::replying(json!([bash("touch first"), bash("touch second")]));
    let daemon = Daemon::start(&home);
    daemon.request(
        "POST",
        "/agents",
        json!({"name": "a", "ask": "bash", "prompt": "go"}),
    );
    for (file, verb) in [("first", "approve"), ("second", "deny")] {
        let waiting = || daemon.request("GET", "/agents/a", "").1["waiting"].take();
        eventually("the question", || waiting().to_string().contains(file));
        let path = format!("/agents/a/{verb}");
        assert_eq!(
            daemon
                .request("POST", &path, json!({"call_id": "another"}))
                .0,
            409
        );
        assert_eq!(
            daemon
                .request("POST", &path, json!({"call_id": waiting()["call_id"]}))
                .0,
            200
        );
    }
    home.shell("agentd wait a 1; test -e first -a ! -e second")
        .success();
}

#[test]
fn an_option_in_the_query_of_a_post_is_refused() {
    let home = Home::new(json!({}));
    home.agent(&["--run-id=r", "go"]).success();
    let age = json!({"older_than": "0"});
    let (status, _) = Daemon::start(&home).request("POST", "/gc?dry_run=true", age);
    assert_eq!(status, 400);
    assert_eq!(home.status("r")["status"], "completed");
}
