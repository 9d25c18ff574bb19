//! The three APIs' events and errors. Whatever reply they make must survive the trace.
#![no_main]

use omni_agent::provider::{Draft, decode, failure, presets::Dialect};
use omni_agent::trace::{Api, Event, InferEnd, State};

libfuzzer_sys::fuzz_target!(|stream: &str| {
    for api in [Api::Chat, Api::Messages, Api::Responses] {
        let mut draft = Draft::default();
        for data in stream
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
        {
            if let Err(error) = decode::read_event(api, Dialect::Gemini, data, &mut draft) {
                failure::stated_window(&error.message);
            }
        }
        let event = State::default().stamp(
            InferEnd {
                content: draft.take_content(),
                ..InferEnd::default()
            }
            .into(),
        );
        assert_eq!(
            Event::parse(&omni_agent::common::json::line(&event)).unwrap(),
            event
        );
    }
});
