//! The notes beside a trace, and a session's line. What is noted after any damage must be read back.
#![no_main]

use omni_agent::compat::pi::stored::Stored;
use omni_agent::compat::runner::notes::Notes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    std::fs::write(&trace, "").unwrap();
    std::fs::write(folder.path().join("trace.notes"), bytes).unwrap();
    let Ok(mut notes) = Notes::read(&trace) else {
        return;
    };
    let lines = bytes.split(|byte| *byte == b'\n');
    notes
        .set(0, lines.filter_map(Stored::in_line).collect())
        .unwrap();
    assert_eq!(
        Notes::read(&trace).unwrap().entries.len(),
        notes.entries.len()
    );
});
