//! Ways to look at a trace. All text in one is somebody else's, and is made harmless on the way out.

pub mod context;
pub mod html;
pub mod logs;
pub mod timeline;

use std::io::IsTerminal;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;

use crate::trace::Event;
use crate::trace::read::Events;

#[derive(Clone, Copy)]
enum Ink {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Ink {
    fn on(self, label: &str) -> String {
        static COLOURED: LazyLock<bool> = LazyLock::new(|| {
            std::io::stdout().is_terminal() && crate::common::files::env("NO_COLOR").is_none()
        });
        let label = crate::common::text::printable(label);
        if *COLOURED { format!("\x1b[{}m{label}\x1b[0m", self as u8) } else { label.into() }
    }
}

fn events_until(trace: &Path, at: Option<u64>) -> Result<impl Iterator<Item = Result<Event>>> {
    let is_past = move |event: &Event| at.is_some() && event.seq > at;
    Ok(Events::open(trace, 0)?.take_while(move |event| !event.as_ref().is_ok_and(is_past)))
}

fn duration(millis: u64) -> String {
    if millis < 1000 { format!("{millis} ms") } else { format!("{:.1} s", millis as f64 / 1000.0) }
}
