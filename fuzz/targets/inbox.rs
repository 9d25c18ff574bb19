//! An inbox. No reader may panic, and a search that skips blocks must miss no line.
#![no_main]

use omni_agent::agentd::store::inbox::{self, Queue, ledger};
use omni_agent::common::jsonl::Backward;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path();
    std::fs::write(path, bytes).unwrap();
    let _ = Queue::read(path);
    let _ = inbox::to_await(path);
    let _ = inbox::done(path, 2);
    let _ = inbox::gone_wrong(path, &(1..=9));
    let _ = ledger::text_of(path, 1);
    let _ = ledger::label_of_recent(path, 1);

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
