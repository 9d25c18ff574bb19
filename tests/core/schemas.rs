//! Answers that must fit a JSON Schema.

use crate::support::*;

fn with_schema(script: Value) -> Home {
    let home = Home::new(script);
    let schema =
        json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    home.write("schema.json", format!("\u{feff}{schema:#}"));
    home
}

fn stumbling() -> Home {
    let texts = [
        "It is 3.",
        r#"{"n": "three"}"#,
        "Here:\n```json\n{\"n\": 3}\n```\n",
    ];
    let replies = [bash("true")]
        .into_iter()
        .chain(texts.map(|text| json!({"text": text})));
    with_schema(json!({"replies": replies.collect::<Value>()}))
}

#[test]
fn the_model_is_asked_again_until_stdout_can_be_only_json_that_fits() {
    for provider in PROVIDERS {
        let home = stumbling();
        home.agent(&[
            "--provider",
            provider,
            "--schema=schema.json",
            "--deltas",
            "count",
        ])
        .success()
        .stdout("{\"n\": 3}\n");
        let received = home.last_received();
        assert!(received.system.contains(r#""required":["n"]"#));
        assert!(texts(&received).last().unwrap().contains(r#"at "/n""#));
    }
    stumbling()
        .shell("agentd start a --schema schema.json; agentd send a --wait count")
        .stdout("{\"n\": 3}\n");
}

#[test]
fn an_answer_that_never_fits_is_a_failure_with_nothing_on_stdout() {
    let home = with_schema(json!({"default": {"text": "{}"}}));
    home.agent(&["--schema=schema.json", "count"])
        .code(1)
        .stdout("")
        .stderr(contains("required"));
    assert_eq!(home.received().len(), 4);
}

#[test]
fn a_schema_that_is_none_is_refused_before_anything_is_paid() {
    let home = Home::new(json!({}));
    for schema in [
        r#"{"type": "number!"}"#,
        "{",
        r#"{"$ref": "http://127.0.0.1:9/other.json"}"#,
    ] {
        home.write("schema.json", schema);
        home.agent(&["--schema=schema.json", "count"])
            .code(2)
            .stderr(contains("schema.json"));
    }
    assert_eq!(home.received(), []);
}
