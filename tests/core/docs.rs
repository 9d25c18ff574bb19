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
