//! Ways to look at a trace. All text in one is somebody else's, and is made harmless on the way out.

pub mod context;
pub mod conversation;
pub mod fleet;
pub mod html;
pub mod logs;
pub mod patch;
pub mod queue;
pub mod status;
pub mod timeline;

use std::path::Path;

use anyhow::Result;

use crate::trace::Event;
use crate::trace::read::Events;

fn events_until(trace: &Path, at: Option<u64>) -> Result<impl Iterator<Item = Result<Event>>> {
    let is_past = move |event: &Event| at.is_some() && event.seq > at;
    Ok(Events::open(trace, 0)?.take_while(move |event| !event.as_ref().is_ok_and(is_past)))
}

fn duration(millis: u64) -> String {
    if millis < 1000 {
        format!("{millis} ms")
    } else {
        format!("{:.1} s", millis as f64 / 1000.0)
    }
}
