//! Changes one thing at a time, and holds that the parity harness notices each.

use omni_agent::compat::parity::allowed::{self, Scope};

use crate::parity::parity;
use crate::pi::*;
use crate::support::*;

const SCENARIO: &str = "the-users-instructions";
/// What the table's rows say is not compared. A place is exempt if its pointer holds one of these.
const EXEMPT: [&str; 8] = [
    "/description",
    "/headers/user-agent",
    "/headers/x-stainless-",
    "/headers/anthropic-dangerous-",
    "/headers/session",
    "/headers/x-client-request-id",
    "/prompt_cache_key",
    "/status",
];

fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, inner) in fields {
                pointers(inner, format!("{here}/{name}"), found);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, inner) in items.iter().enumerate() {
                pointers(inner, format!("{here}/{index}"), found);
            }
        }
        _ => found.push(here),
    }
}

fn changed(value: &Value) -> Value {
    match value {
        Value::Bool(holds) => json!(!holds),
        Value::Number(number) => json!(number.as_f64().unwrap() as i64 - 1),
        Value::String(text) => json!(format!("{text}x")),
        _ => json!("something"),
    }
}

/// A field whose change goes unseen, though no row exempts it.
fn unnoticed(ours: &Value, theirs: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for which in 0..2 {
        let mut places = Vec::new();
        let side = [ours, theirs][which];
        pointers(&side["requests"][0], "/requests/0".into(), &mut places);
        assert!(places.len() > 80);
        for place in places {
            let mut sides = [ours.clone(), theirs.clone()];
            let value = sides[which].pointer_mut(&place).unwrap();
            *value = changed(value);
            let is_unstored_item = place.ends_with("/id") && place.contains("/input/");
            let is_exempt = is_unstored_item || EXEMPT.iter().any(|part| place.contains(part));
            let [left, right] = sides;
            if !is_exempt && allowed::is_same(left, right, &allowed::rules(Scope::Pi(NEW))) {
                found.push(place);
            }
        }
    }
    found
}

#[test]
#[ignore = "needs real pi"]
fn a_change_to_any_field_of_either_sides_request_is_noticed() {
    let home = pi_home(json!({}));
    let args = ["--pi", &real(NEW), "--only", SCENARIO, "--keep", "kept"];
    parity(&home, "agent-migrate", &args).success();
    for api in ["chat", "messages", "responses"] {
        let [ours, theirs] = ["agent", "pi-1.11.0"].map(|path| {
            let file = format!("kept/{SCENARIO}-{api}-{path}/observed.json");
            let mut side: Value = home.read(&file).parse().unwrap();
            // The last request holds all that the others do.
            side["requests"] = json!([side["requests"].as_array().unwrap().last()]);
            side["events"].take();
            side
        });
        assert!(allowed::is_same(
            ours.clone(),
            theirs.clone(),
            &allowed::rules(Scope::Pi(NEW))
        ));
        assert_eq!(unnoticed(&ours, &theirs), [""; 0], "{api}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_change_to_any_setting_is_noticed() {
    let home = pi_home(json!({}));
    let plan = include_str!("mutations.yaml")
        .replace("EXTRA/", &format!("{}/extra/", home.work.display()))
        .replace("PEERS/", &format!("{}/", peers().display()));
    let plan: Value = omni_agent::common::document::parse_yaml(&plan, "").unwrap();
    let mut covered: Vec<&String> = ["changes", "invisible"]
        .iter()
        .flat_map(|group| plan[group].as_object().unwrap().keys())
        .collect();
    let mut all = omni_agent::settings::keys_of::<omni_agent::settings::Settings>();
    covered.sort();
    all.sort();
    assert_eq!(json!(covered), json!(all));

    home.write("scenario.yaml", json!([plan["scenario"]]).to_string());
    for (name, content) in plan["files"].as_object().unwrap() {
        home.write(&format!("extra/{name}"), content.as_str().unwrap());
    }
    home.shell("mkdir bin; for p in agentd agent-migrate pi-shim pi-runner; do cp $(command -v $p) bin; done")
        .success();
    // Both `agent` and the shim's own get the change, so only real pi can give it away.
    let (agent, settings) = (program("agent"), home.work.join("extra/changed.md"));
    let wrapper = format!(
        r#"#!/bin/sh
url=$(printf %s "$AGENT_MODELS" | jq -r '.models[0].base_url')
sed "s|SCRIPTED|$url|" {settings} >{settings}.$$.md
exec {agent} "$@" --settings {settings}.$$.md
"#,
        agent = agent.display(),
        settings = settings.display()
    );
    home.write("wrapper", wrapper);
    home.shell("install wrapper bin/agent").success();
    let column_of_pi = |change: Value| {
        home.write("extra/changed.md", format!("---\n{change}\n---\n"));
        let args = ["--pi", &real(NEW), "--json", "scenario.yaml"];
        let report = parity(&home, "bin/agent-migrate", &args).events().remove(0);
        report["rows"][0]["verdicts"][2].clone()
    };
    let unchanged = column_of_pi(json!({}));
    assert_eq!(unchanged["status"], "same", "{unchanged}");
    let mut missed = Vec::new();
    for (name, value) in plan["changes"].as_object().unwrap() {
        let mut change = json!({name: value});
        if name == "model" || name == "provider" {
            // With no entry, a model needs these to start at all.
            change["provider"] = change
                .get("provider")
                .cloned()
                .unwrap_or("openai-compatible".into());
            change["base_url"] = json!("SCRIPTED");
        }
        let verdict = column_of_pi(change);
        if verdict["status"] != "differs" {
            missed.push(format!("{name}: {verdict}"));
        }
    }
    assert_eq!(missed, [""; 0]);
}
