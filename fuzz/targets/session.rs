//! A pi session file. One that opens must also take a message, and open again with it.
#![no_main]

use omni_agent::compat::pi::context::Context;
use omni_agent::compat::pi::session::Session;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    let Ok(mut session) = Session::open(file.path(), "/".as_ref()) else {
        return;
    };
    session.model();
    session
        .append_message(serde_json::json!({"role": "user", "content": "next"}))
        .unwrap();
    let reopened = Session::open(file.path(), "/".as_ref()).unwrap();
    assert_eq!(
        Context::of(&reopened)
            .history(&Default::default())
            .measure(),
        Context::of(&session).history(&Default::default()).measure()
    );
});
