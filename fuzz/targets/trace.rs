//! A trace file: both directions must read the same lines, and no reader may panic.
#![no_main]

use omni_agent::common::jsonl::{Backward, Forward};
use omni_agent::trace::read;
use omni_agent::trace::verify::verify;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path();
    std::fs::write(path, bytes).unwrap();
    let (mut forward, mut backward) = (
        Forward::open(path, 0).unwrap(),
        Backward::open(path, None).unwrap(),
    );
    let mut lines: Vec<_> =
        std::iter::from_fn(|| Some(forward.next_line().unwrap()?.start)).collect();
    while let Some(line) = backward.next_line().unwrap() {
        assert_eq!(lines.pop(), Some(line.start));
    }
    assert!(lines.is_empty());
    let _ = (
        read::state(path, None),
        read::standing(path),
        read::offset_after(path, 5),
        verify(path),
    );
});
