//! Where settings and context come from.

use crate::support::*;

const MODELS: &str = "../.config/agent/models.yaml";

fn unconfigured(script: Value) -> Home {
    let mut home = Home::new(script);
    home.env.clear();
    home
}

fn setting(home: &Home, args: &[&str], name: &str) -> String {
    let table = home
        .agent(&[args, &["--dry-run"]].concat())
        .success()
        .text();
    let row = table
        .lines()
        .find(|row| row.starts_with(&format!("{name}  ")))
        .unwrap();
    row[name.len()..]
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn with_no_model_the_error_says_what_to_set() {
    let home = unconfigured(json!({}));
    home.agent(&["hi"])
        .code(2)
        .stderr(contains("export ANTHROPIC_API_KEY").and(contains("AGENT_BASE_URL")));
    home.agent(&["--model", "wrok", "hi"])
        .code(2)
        .stderr(contains("\"wrok\" is in neither"));
    home.agent(&["--provider", "groq", "hi"])
        .code(2)
        .stderr(contains("set GROQ_API_KEY"));
}

#[test]
fn one_usual_key_is_enough_and_its_default_model_has_a_price() {
    for preset in omni_agent::provider::presets::PRESETS
        .iter()
        .filter(|preset| preset.is_chosen_by_key)
    {
        let home = unconfigured(json!({})).with(preset.key_variable, "key");
        assert_eq!(
            setting(&home, &[], "provider"),
            format!("{} {}", preset.name, preset.key_variable)
        );
        // A plan is paid for by the month.
        let is_priced = setting(&home, &[], "price per million").starts_with('$');
        assert!(
            is_priced || preset.name.contains("-plan"),
            "{}",
            preset.name
        );
    }
}

#[test]
fn flags_beat_front_matter_which_beats_the_environment_which_beats_the_file() {
    let mut home = Home::new(json!({}));
    home.write(MODELS, "default_model: filed\n");
    home.write("s.md", "---\nmodel: scripted\n---\nhi");
    assert_eq!(
        setting(&home, &["--model", "flagged", "s.md"], "model"),
        "flagged flag"
    );
    assert_eq!(setting(&home, &["s.md"], "model"), "scripted front matter");
    assert_eq!(setting(&home, &[], "model"), "m1 AGENT_MODEL");
    home.env.pop();
    assert_eq!(setting(&home, &[], "model"), "filed models.yaml");
}

#[test]
fn an_entry_gives_the_url_the_key_and_the_prices() {
    let home = unconfigured(json!({"usage": {"input": 1000, "output": 100}}))
        .with("MY_KEY", "own")
        .with("AGENT_API_KEY", "general");
    let entry = format!(
        "- name: mine\n  provider: Anthropic\n  base_url: {}/\n  api_key: $MY_KEY\n  api_id: real\n  context: 9000\n  input: 10\n  output: 100\n",
        home.model.base_url
    );
    home.write(
        MODELS,
        format!("\u{feff}default_model: mine\n\nmodels:\n{entry}").replace('\n', "\r\n"),
    );
    let events = home.converse(&[], &["hi"]);
    assert_eq!(column(&events, "result", "cost_cents"), json!([2.0]));
    assert_eq!(events[0]["data"]["limits"]["context_window"], 9000);
    let request = &home.requests()[0];
    assert_eq!(
        [
            &request["url"],
            &request["headers"]["x-api-key"],
            &request["body"]["model"]
        ],
        ["/v1/messages", "own", "real"]
    );

    home.write(
        MODELS,
        "models:\n- name: a\n  api_key: sk-0123456789abcdefghij\n  contxt: 1\n",
    );
    home.agent(&["hi"]).code(2).stderr(
        contains("contxt")
            .and(contains("line 4"))
            .and(contains("sk-0123").not()),
    );
}

#[test]
fn cost_comes_from_the_catalogue_and_is_null_when_unknown() {
    let usage = json!({"input": 1000, "output": 100, "cache_read": 10_000, "cache_write": 2000});
    let long = json!({"text": "ok", "usage": {"input": 300_000}});
    let home = Home::new(
        json!({"usage": usage, "rules": [{"when": "long", "text": long["text"], "usage": long["usage"]}]}),
    );
    let listed = home.converse(
        &[
            "--provider",
            "anthropic",
            "--model",
            "claude-sonnet-4-5-20250929",
        ],
        &["hi", "long"],
    );
    assert_eq!(
        column(&listed, "infer_end", "cost_cents"),
        json!([1.5, 180.0])
    );
    assert_eq!(listed[0]["data"]["limits"]["context_window"], 200_000);
    for provider in PROVIDERS {
        let unlisted = home.converse(&["--provider", provider], &["hi"]);
        assert_eq!(column(&unlisted, "infer_end", "usage"), json!([usage]));
        assert_eq!(
            named(&unlisted, "result")[0].get("cost_cents"),
            Some(&Value::Null)
        );
    }
}

#[test]
fn context_files_come_outermost_first_and_skills_are_indexed() {
    let home = Home::new(json!({}));
    let outer = home
        .write("../CLAUDE.md", "outer rule")
        .canonicalize()
        .unwrap();
    let inner = home.write("AGENTS.md", "\u{feff}inner rule\r\n");
    home.write("CLAUDE.md", "shadowed");
    let skill = home.write(
        ".agents/skills/group/deploy/SKILL.md",
        "---\nname: deploy\ndescription: Ships it\n---\nlong body",
    );
    home.write(
        ".agents/skills/secret/SKILL.md",
        "---\ndescription: Hidden\ndisable-model-invocation: true\n---\n",
    );
    let events = home.converse(&[], &["hi"]);
    let sections = events[0]["data"]["system_prompt"].as_array().unwrap();
    let sources: Value = sections
        .iter()
        .map(|section| section["source"].clone())
        .collect();
    assert_eq!(
        sources,
        json!(["built in", outer, inner, skill, "built in"])
    );
    let system = home.last_received().system;
    assert!(system.find("outer rule").unwrap() < system.find("inner rule").unwrap());
    assert!(
        system.contains("Ships it")
            && !["shadowed", "long body", "Hidden"]
                .iter()
                .any(|text| system.contains(text))
    );
}

#[test]
fn claude_md_imports_files_of_its_own_project_and_claude_skills_are_found() {
    let home = Home::new(json!({}));
    let imports = "See (@docs/__a__.md#top), ask @team.\r\n`@span.md`\n```\n@block.md\n```\n@../outside.md @link.md";
    home.write("CLAUDE.md", imports);
    home.write(
        "docs/__a__.md",
        "FIRST\n<important>\n@deeper\\ one.md\n</important>",
    );
    home.write("docs/deeper one.md", "SECOND @../CLAUDE.md @__a__.md");
    for name in ["span.md", "block.md", "../outside.md"] {
        home.write(name, "UNWANTED");
    }
    home.shell("ln -s ../outside.md link.md; ln -s CLAUDE.md AGENTS.md")
        .success();
    home.write(
        ".claude/skills/ship/SKILL.md",
        "---\ndescription: THIRD\nargument-hint: [a] [b]\n---\n",
    );
    home.agent(&["hi"])
        .success()
        .stderr(contains("outside.md is outside").count(2));
    let system = home.last_received().system;
    let counts = ["FIRST", "SECOND", "THIRD", "UNWANTED"].map(|word| system.matches(word).count());
    assert_eq!(counts, [1, 1, 1, 0]);
}
