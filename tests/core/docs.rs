//! The commands that the docs show.

use std::path::Path;

use crate::support::*;

fn page(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn every_sh_block_runs() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain(["README.md".into()]);
    let scripts: Vec<String> = pages
        .map(|path| commands_in(&page(path)))
        .filter(|script| !script.is_empty())
        .collect();
    assert!(scripts.len() > 6);
    for script in scripts {
        let home = Home::new(json!({}));
        home.shell(&format!(
            "ln -s {}/examples .; set -o pipefail\n{script}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .success();
    }
}

#[test]
fn the_example_scripts_run_with_no_complaint() {
    let home = Home::new(json!({}));
    for (name, tools) in [("review", 4), ("commit-message", 0), ("fix-tests", 4)] {
        home.pipe(
            &format!("{}/examples/{name}.md", env!("CARGO_MANIFEST_DIR")),
            &[],
            "input",
        )
        .success()
        .stderr("");
        assert_eq!(home.last_received().tools.len(), tools);
    }
}

#[test]
fn the_page_of_settings_has_every_key() {
    let page = page("docs/settings.md");
    for key in omni_agent::settings::keys_of::<omni_agent::settings::Settings>() {
        assert!(page.contains(&format!("`{key}`")), "{key}");
    }
}

/// With a priced model, in a repository that has a change on a branch.
fn for_recipe(replies: Value) -> Home {
    let home = Home::new(json!({"replies": replies, "usage": {"input": 1000, "output": 100}}))
        .with("AGENT_PROVIDER", "anthropic")
        .with("AGENT_MODEL", "claude-sonnet-5-5");
    home.shell(
        "git init -q -b main; git config user.name test; git config user.email test@example.com
        git commit -q --allow-empty -m first; git switch -q -c change
        mkdir docs; echo Teh title >docs/a.md; echo '* -diff' >.gitattributes; git add .; git commit -qm second",
    )
    .success();
    home
}

#[test]
fn the_review_in_ci_fails_only_for_a_finding_that_blocks() {
    let recipe = commands_in(&page("docs/recipes/ci-review.md"));
    for blocks in [false, true] {
        let findings =
            json!([{"file": "docs/a.md", "line": 1, "blocks": blocks, "problem": "A typo"}]);
        let home = for_recipe(json!([{"text": "It looks fine."}, {"text": findings.to_string()}]));
        home.shell(&format!("set -o pipefail\n{recipe}"))
            .code(i32::from(blocks))
            .stdout("docs/a.md:1: A typo\n");
        assert!(texts(&home.last_received())[0].contains("+Teh title"));
    }
}

#[test]
#[ignore = "needs the git MCP server"]
fn the_agent_around_the_clock_commits_once_that_is_approved() {
    let edit = json!({"path": "docs/a.md", "edits": [{"oldText": "Teh", "newText": "The"}]});
    let mut home = for_recipe(json!([
        call(
            "write",
            json!({"path": ".git/hooks/pre-commit", "content": "true"})
        ),
        call("edit", edit),
        call(
            "mcp__git__git_add",
            json!({"repo_path": ".", "files": ["docs/a.md"]})
        ),
        call(
            "mcp__git__git_commit",
            json!({"repo_path": ".", "message": "Fix a typo"})
        ),
    ]));
    home.tools = Some(peers().join("mcp-server-git/bin"));
    home.shell(&commands_in(&page("docs/recipes/always-on.md")))
        .success()
        .stdout(contains("waits for approval").and(contains("docs/a.md")));
    assert!(!home.work.join(".git/hooks/pre-commit").exists());
    home.shell("git log -1 --format=%s").stdout("Fix a typo\n");
    assert!(home.read("../keeper-questions").contains("Fix a typo"));
}
