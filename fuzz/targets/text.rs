//! What people write: front matter, prompts with images, JSON with lone surrogates, and text with keys.
#![no_main]

use omni_agent::common::document::Document;
use omni_agent::common::secrets::{Secrets, StreamMask};
use omni_agent::common::{json, text};
use omni_agent::trace;

const KEY: &str = "sk-0123456789abcdef";

libfuzzer_sys::fuzz_target!(|input: &str| {
    if let Ok(mut document) = Document::parse("fuzz.md".as_ref(), input) {
        let _ =
            omni_agent::settings::Given::from_document::<omni_agent::settings::Settings>(&document);
        document.set("model", Some(&"m".into()));
        assert_eq!(
            Document::parse("fuzz.md".as_ref(), &document.text())
                .unwrap()
                .body,
            document.body
        );
    }
    trace::content::parse_prompt(input);
    assert_eq!(json::mend_surrogates(input).len(), input.len());
    assert_eq!(json::parse::<String>(&json::line(&input)).unwrap(), input);
    assert!(!text::printable(input).contains(['\x1b', '\r', '\u{9b}']));

    thread_local!(static SECRETS: Secrets = Secrets::new([KEY.into()]));
    SECRETS.with(|secrets| {
        let (keyed, mut mask) = (input.replace('K', KEY), StreamMask::default());
        let streamed: String = keyed
            .split_inclusive(['5', 'k', ' '])
            .map(|piece| mask.push(secrets, piece))
            .collect();
        assert_eq!(streamed + &mask.finish(), secrets.mask(&keyed));
    });
});
