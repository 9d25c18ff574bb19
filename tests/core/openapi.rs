//! Holds the HTTP front to its OpenAPI description.

use std::collections::BTreeSet;

use crate::http::Daemon;
use crate::snapshots::in_repository;
use crate::support::*;

const METHODS: [&str; 3] = ["get", "post", "delete"];

struct Checker<'a> {
    daemon: Daemon<'a>,
    description: Value,
    /// Each is a method, a path and a status that is described, and has not been seen yet.
    unseen: BTreeSet<(String, String, String)>,
}

impl Checker<'_> {
    fn resolved<'a>(&'a self, part: &'a Value) -> &'a Value {
        match part["$ref"].as_str() {
            Some(reference) => self.description.pointer(&reference[1..]).unwrap(),
            None => part,
        }
    }

    #[track_caller]
    fn assert_fits(&self, holder: &Value, value: &Value) {
        let mut schema = self.resolved(holder)["content"]["application/json"]["schema"].clone();
        schema["components"] = self.description["components"].clone();
        if let Err(error) = jsonschema::validate(&schema, value) {
            panic!("{error} in {value}");
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, url: &str, body: Value, expected: u64) {
        let path = url
            .split('?')
            .next()
            .unwrap()
            .replacen("/agents/a", "/agents/{id}", 1);
        let operation = &self.description["paths"][&path][method];
        if body.is_object() && expected < 400 {
            self.assert_fits(&operation["requestBody"], &body);
        }
        let sent = body.as_str().map_or(body.to_string(), String::from);
        let (status, answer) = self.daemon.request(&method.to_uppercase(), url, sent);
        assert_eq!(status, expected, "{url}: {answer}");
        let described = if status < 400 {
            status.to_string()
        } else {
            "default".into()
        };
        self.assert_fits(&operation["responses"][&described], &answer);
        self.unseen.remove(&(method.into(), path, described));
    }
}

#[test]
fn every_route_is_described_and_answers_as_described() {
    let home = in_repository(&[("it", "echo changed >kept")]);
    let daemon = Daemon::start(&home);
    let (_, description) = daemon.request("GET", "/openapi.json", "");
    let mut described = BTreeSet::new();
    let mut unseen = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        for method in METHODS
            .into_iter()
            .filter(|method| item[method].is_object())
        {
            described.insert((path.clone(), method));
            let statuses = item[method]["responses"].as_object().unwrap().keys();
            let good = statuses.filter(|status| *status != "default");
            unseen.extend(good.map(|status| (method.to_owned(), path.clone(), status.clone())));
        }
    }
    let mut routed = BTreeSet::new();
    for route in include_str!("../../src/agentd/front/http/mod.rs")
        .split(".route(")
        .skip(1)
    {
        let path = route.split('"').nth(1).unwrap();
        let handlers = route.lines().next().unwrap();
        let methods = METHODS
            .into_iter()
            .filter(|method| handlers.contains(&format!("{method}(")));
        routed.extend(methods.map(|method| (path.to_owned(), method)));
    }
    assert_eq!(routed, described);

    let mut api = Checker {
        daemon,
        description,
        unseen,
    };
    let none = json!("");
    let waits = || eventually("the question", || home.status("a")["status"] == "waiting");
    api.call("post", "/agents/a/stop", json!({"now": true}), 200);
    api.call(
        "post",
        "/agents",
        json!({"name": "a", "ask": "bash", "prompt": "do it"}),
        201,
    );
    waits();
    api.call("get", "/agents/a?since=1h", none.clone(), 200);
    api.call("post", "/agents/a/approve", json!({}), 200);
    api.call(
        "post",
        "/agents/a/send",
        json!({"message": "hi", "wait": true}),
        200,
    );
    api.call("get", "/agents/a/diff?n=1", none.clone(), 200);
    api.call("post", "/agents/a/undo", json!({"n": 1}), 200);
    api.call("post", "/agents/a/undo", json!({"n": 1}), 409);
    api.call(
        "post",
        "/agents/a/fork",
        json!({"name": "b", "folder": home.root.join("again")}),
        201,
    );
    api.call("post", "/agents/a/retry", json!({"n": 1}), 202);
    waits();
    api.call(
        "post",
        "/agents/a/send",
        json!({"message": "later", "key": "k"}),
        202,
    );
    api.call("post", "/agents/a/webhook", json!("any text"), 202);
    api.call("post", "/agents/a/cancel", json!({"n": 4}), 200);
    api.call("get", "/agents/a/queue", none.clone(), 200);
    api.call("post", "/agents/a/deny", json!({"reason": "no"}), 200);
    api.call("post", "/agents/a/restart", json!({}), 200);
    api.call("post", "/agents/a/start", none.clone(), 200);
    api.call("get", "/agents?since=24h", none.clone(), 200);
    api.call("get", "/agents?since=soon", none.clone(), 400);
    api.call(
        "post",
        "/gc",
        json!({"older_than": "30d", "dry_run": true}),
        200,
    );
    api.call("delete", "/agents/a", none.clone(), 200);
    api.call("get", "/agents/a/events", none.clone(), 404);
    api.call("get", "/openapi.json", none, 200);
    // A stream has no end, and so has tests of its own.
    assert_eq!(
        json!(api.unseen),
        json!([["get", "/agents/{id}/events", "200"]])
    );
}
