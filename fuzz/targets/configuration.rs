//! The files that people write: models, hooks, MCP servers, schemas, skills and context files.
#![no_main]

use omni_agent::common::json;
use omni_agent::common::secrets::Environment;
use omni_agent::provider::entries::{Entries, expand_header};
use omni_agent::runner::schema::Schema;
use omni_agent::runner::{context_files, skills};
use omni_agent::tools::hooks::Hooks;
use omni_agent::tools::mcp;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(entries) = Entries::parse(text, "models.yaml") {
        // A cutover writes the file again.
        let written = String::from_utf8(json::line(&entries)).unwrap();
        let names = |entries: &Entries| -> Vec<String> {
            entries.iter().map(|entry| entry.name.clone()).collect()
        };
        assert_eq!(
            names(&Entries::parse(&written, "").unwrap()),
            names(&entries)
        );
        for entry in entries.iter() {
            entry.literal_credentials();
            entry.credential_variables();
        }
    }
    let _ = expand_header(text);

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("CLAUDE.md");
    std::fs::write(&file, text).unwrap();
    let files = [file.clone()];
    let _ = Hooks::read(&files, |_| Ok(text.into()));
    let _ = mcp::config::read(&files, &Environment::own(), |_| Ok(text.into()));
    let _ = skills::read(&file);
    let _ = context_files::read_all(folder.path());
    if let Ok(schema) = Schema::read(&file) {
        let _ = schema.check(text);
    }
});
