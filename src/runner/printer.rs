//! Shows a run on stdout: as events, as bare answers, or streamed for a person.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::rc::Rc;

use jiff::Timestamp;

use crate::common::colour::Colour;
use crate::common::secrets::{Secrets, StreamMask};
use crate::common::{json, text};
use crate::sys::stdio::Stdout;
use crate::tools;
use crate::trace::{Delta, DeltaKind, Event, Kind, Outcome, Retry, TurnResult};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Events { deltas: bool },
    Answers,
    Streamed,
}

pub struct Printer {
    style: Style,
    stdout: Rc<Stdout>,
    secrets: RefCell<Secrets>,
    turn: Cell<Option<u64>>,
    /// The block being streamed, with what its mask holds back.
    streaming: RefCell<Option<(Delta, StreamMask)>>,
    /// The kind of text that has left the cursor in mid-line.
    open_line: Cell<Option<DeltaKind>>,
}

impl Printer {
    pub fn new(style: Style, stdout: Rc<Stdout>) -> Self {
        Self {
            style,
            stdout,
            secrets: RefCell::default(),
            turn: Cell::default(),
            streaming: RefCell::default(),
            open_line: Cell::default(),
        }
    }

    pub fn mask(&self, secrets: Secrets) {
        self.secrets.replace(secrets);
    }

    pub fn shows_deltas(&self) -> bool {
        matches!(self.style, Style::Events { deltas: true } | Style::Streamed)
    }

    pub fn event(&self, event: &Event, line: &[u8]) {
        self.end_block();
        self.turn.set(event.turn);
        if matches!(self.style, Style::Events { .. }) {
            return self.stdout.push(line);
        }
        self.end_line();
        if self.style == Style::Streamed
            && let Some(progress) = progress_line(&event.kind)
        {
            self.aside(&format!("{progress}\n"));
        }
        match &event.kind {
            Kind::Retry(Retry {
                attempt,
                max_attempts,
                delay_ms,
                error,
            }) => {
                let seconds = *delay_ms as f64 / 1000.0;
                self.aside(&format!(
                    "agent: {error}; retry {attempt} of {max_attempts} in {seconds} s\n"
                ));
            }
            Kind::Result(result) => self.result(result),
            _ => {}
        }
    }

    fn result(&self, result: &TurnResult) {
        let is_streamed = self.style == Style::Streamed;
        match result.outcome {
            Outcome::Completed if is_streamed => {}
            Outcome::Completed => {
                let answer = result.text().trim_end_matches('\n');
                self.stdout.push(format!("{answer}\n").as_bytes());
            }
            Outcome::Crashed => {
                self.aside("agent: the last turn of this trace was cut short by a crash\n");
            }
            _ => self.aside(&format!("agent: {}\n", result.text())),
        }
        if is_streamed {
            let tokens = text::count(result.totals.tokens, "token");
            let cost = text::dollars(result.totals.cost_cents);
            self.aside(&format!("[{tokens} so far, cost {cost}]\n"));
        }
    }

    pub fn delta(&self, mut delta: Delta) {
        if !self.shows_deltas() {
            return;
        }
        // Tool output is masked where it is collected.
        if delta.kind != DeltaKind::Output {
            if self
                .streaming
                .borrow()
                .as_ref()
                .is_some_and(|(block, _)| block.index != delta.index)
            {
                self.end_block();
            }
            let mut streaming = self.streaming.borrow_mut();
            let (_, mask) = streaming.get_or_insert_with(|| (delta.clone(), StreamMask::default()));
            delta.text = mask.push(&self.secrets.borrow(), &delta.text);
        }
        self.show(delta);
    }

    fn end_block(&self) {
        if let Some((block, mut mask)) = self.streaming.take() {
            self.show(Delta {
                text: mask.finish(),
                ..block
            });
        }
    }

    fn show(&self, delta: Delta) {
        match delta.kind {
            _ if delta.text.is_empty() => {}
            _ if self.style != Style::Streamed => {
                self.stdout.push(&json::line(&Event {
                    kind: delta.into(),
                    timestamp: Timestamp::now(),
                    seq: None,
                    turn: self.turn.get(),
                }));
            }
            DeltaKind::Text | DeltaKind::Thinking => {
                if self.open_line.get() != Some(delta.kind) {
                    self.end_line();
                }
                self.open_line
                    .set(Some(delta.kind).filter(|_| !delta.text.ends_with('\n')));
                self.write(delta.kind, &delta.text);
            }
            DeltaKind::Arguments | DeltaKind::Output | DeltaKind::Unknown => {}
        }
    }

    fn end_line(&self) {
        if let Some(kind) = self.open_line.take() {
            self.write(kind, "\n");
        }
    }

    fn write(&self, kind: DeltaKind, piece: &str) {
        if kind == DeltaKind::Text {
            self.stdout.push(text::printable(piece).as_bytes())
        } else {
            self.aside(piece)
        }
    }

    /// Writes to stderr, after all that stdout was given before.
    fn aside(&self, words: &str) {
        self.stdout.flush_now();
        let shown = Colour::Dim.paint(words, &std::io::stderr());
        let _ = std::io::stderr().write_all(shown.as_bytes());
    }
}

/// What a person who watches is told of an event.
fn progress_line(kind: &Kind) -> Option<String> {
    Some(match kind {
        Kind::SessionStart(start) => {
            format!("{} · run {}", start.configuration.model, start.run_id)
        }
        Kind::Configuration(configuration) => format!("{} · new settings", configuration.model),
        Kind::ToolCall(call) => format!("→ {} {}", call.tool_name, tools::gist(&call.tool_args)),
        Kind::ToolResult(result) if !result.success => {
            let last_line = result.output.lines().last().unwrap_or_default();
            format!("✗ {}: {}", result.tool_name, text::preview(last_line, 160))
        }
        Kind::Compaction(compaction) => {
            format!(
                "compacted a history of about {} tokens",
                compaction.tokens_before
            )
        }
        _ => return None,
    })
}
