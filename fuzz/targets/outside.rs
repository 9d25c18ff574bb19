//! What other programs send: MCP tools and results, a hook's output, a provider's whole reply or error, and images.
#![no_main]

use omni_agent::provider::{Draft, decode, failure, presets::Dialect};
use omni_agent::tools::hooks::{Moment, Verdict, dialect};
use omni_agent::tools::images;
use omni_agent::tools::mcp::{results, specs};
use omni_agent::tools::shell::helper::Finished;
use omni_agent::trace::Api;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = images::fit(bytes);
    let text = String::from_utf8_lossy(bytes);
    failure::from_response(Some(429), &Default::default(), &text);
    for api in [Api::Chat, Api::Messages, Api::Responses] {
        let mut draft = Draft::default();
        decode::read_whole(api, Dialect::Gemini, &text, &mut draft);
        draft.take_content();
    }

    let printed = Finished {
        code: 0,
        stdout: text.to_string(),
        stderr: String::new(),
    };
    let mut verdict = Verdict::default();
    let _ = verdict.hear(Moment::PreToolUse, printed);
    if let Some(input) = verdict.input {
        dialect::arguments("edit", input);
    }

    if let Ok(value) = serde_json::from_str(&text) {
        let _ = results::outcome_of(&value);
        let spec = specs::spec_of("server", &value);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        assert!(spec.name.len() <= 64 && spec.name.chars().all(is_plain));
        assert_eq!(spec.parameters["type"], "object");
    }
});
