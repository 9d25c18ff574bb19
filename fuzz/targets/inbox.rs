//! An inbox. No reader may panic, a damaged cache of keys must change no answer, and a search that skips blocks must miss no line.
#![no_main]

use omni_agent::agentd::store::inbox::{self, Queue, keys, ledger};
use omni_agent::common::jsonl::Backward;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("inbox.jsonl");
    std::fs::write(path, bytes).unwrap();
    let _ = Queue::read(path);
    let _ = inbox::to_await(path);
    let _ = inbox::done(path, 2);
    let _ = inbox::gone_wrong(path, &(1..=9));
    let _ = ledger::text_of(path, 1);
    let _ = ledger::label_of_recent(path, 1);

    let uncached = keys::prompt_with(path, "k").ok();
    std::fs::write(path.with_extension("keys"), bytes).unwrap();
    assert_eq!(keys::prompt_with(path, "k").ok(), uncached);

    let hint = memchr::memmem::Finder::new("key");
    let matches = |skips: bool| {
        let mut lines = Backward::open(path, None).unwrap();
        let mut starts = Vec::new();
        while let Some(line) = lines.next_line().unwrap() {
            starts.extend(line.contains("key").then_some(line.start));
            if skips {
                lines.skip_block_without(&hint);
            }
        }
        starts
    };
    assert_eq!(matches(true), matches(false));
});
