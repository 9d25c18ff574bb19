//! Shows a run on stdout: as events, as bare answers, or streamed for a person.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Write};
use std::rc::Rc;

use jiff::Timestamp;

use crate::common::secrets::{Secrets, StreamMask};
use crate::common::{json, text};
use crate::sys::stdio::Stdout;
use crate::tools;
use crate::trace::{Delta, DeltaKind, Event, Kind, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Events { deltas: bool },
    Answers,
    Streamed,
}

pub struct Printer {
    style: Style,
    stdout: Rc<Stdout>,
    secrets: Secrets,
    turn: Cell<Option<u64>>,
    /// The block being streamed, with what its mask holds back.
    streaming: RefCell<Option<(Delta, StreamMask)>>,
    /// The kind of text that has left the cursor in mid-line.
    open_line: Cell<Option<DeltaKind>>,
}

impl Printer {
    pub fn new(style: Style, stdout: Rc<Stdout>, secrets: Secrets) -> Self {
        Self {
            style,
            stdout,
            secrets,
            turn: Cell::default(),
            streaming: RefCell::default(),
            open_line: Cell::default(),
        }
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
        let streamed = self.style == Style::Streamed;
        match &event.kind {
            Kind::SessionStart(start) if streamed => {
                self.aside(&format!("{} · run {}\n", start.model, start.run_id))
            }
            Kind::ToolCall(call) if streamed => {
                self.aside(&format!("→ {} {}\n", call.tool_name, tools::gist(&call.tool_args)))
            }
            Kind::ToolResult(result) if streamed && !result.success => {
                self.aside(&format!(
                    "✗ {}: {}\n",
                    result.tool_name,
                    text::preview(result.output.lines().last().unwrap_or_default(), 160)
                ));
            }
            Kind::Compaction(cut) if streamed => {
                self.aside(&format!("compacted a history of about {} tokens\n", cut.tokens_before))
            }
            Kind::Retry(retry) => {
                let wait = retry.delay_ms as f64 / 1000.0;
                self.aside(&format!(
                    "agent: {}; retry {} of {} in {wait} s\n",
                    retry.error, retry.attempt, retry.max_attempts
                ));
            }
            Kind::Result(result) => {
                match result.outcome {
                    Outcome::Completed if streamed => {}
                    Outcome::Completed => self
                        .stdout
                        .push(format!("{}\n", result.text().trim_end_matches('\n')).as_bytes()),
                    Outcome::Crashed => {
                        self.aside("agent: the last turn of this trace was cut short by a crash\n")
                    }
                    _ => self.aside(&format!("agent: {}\n", result.text())),
                }
                if streamed {
                    let totals = result.totals;
                    self.aside(&format!(
                        "[{} so far, cost {}]\n",
                        text::count(totals.tokens, "token"),
                        text::dollars(totals.cost_cents)
                    ));
                }
            }
            _ => {}
        }
    }

    pub fn delta(&self, mut delta: Delta) {
        if !self.shows_deltas() {
            return;
        }
        // Tool output is masked where it is collected.
        if delta.kind != DeltaKind::Output {
            if self.streaming.borrow().as_ref().is_some_and(|(block, _)| block.index != delta.index)
            {
                self.end_block();
            }
            let mut streaming = self.streaming.borrow_mut();
            let (_, mask) = streaming.get_or_insert_with(|| (delta.clone(), StreamMask::default()));
            delta.text = mask.push(&self.secrets, &delta.text);
        }
        self.show(delta);
    }

    fn end_block(&self) {
        if let Some((block, mut mask)) = self.streaming.take() {
            self.show(Delta { text: mask.finish(), ..block });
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
                self.open_line.set(Some(delta.kind).filter(|_| !delta.text.ends_with('\n')));
                self.write(delta.kind, &delta.text);
            }
            DeltaKind::Arguments | DeltaKind::Output => {}
        }
    }

    fn end_line(&self) {
        self.open_line.take().into_iter().for_each(|kind| self.write(kind, "\n"));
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
        let words = text::printable(words);
        let dim =
            std::io::stderr().is_terminal() && crate::common::files::env("NO_COLOR").is_none();
        let _ = std::io::stderr().write_all(
            if dim { format!("\x1b[2m{words}\x1b[0m") } else { words.into() }.as_bytes(),
        );
    }
}
