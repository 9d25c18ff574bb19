//! A feed as rows of a terminal. Only whole rows are given out, as they go above a line that is being typed.

use std::collections::HashSet;

use super::logs;
use crate::common::colour::Colour;
use crate::common::text;
use crate::runner::approval::describe;
use crate::trace::{DeltaKind, Event, Kind, Suspension, Totals};

const USUAL_COLUMNS: u16 = 100;
const INDENT: &str = "  ";

#[derive(Default)]
pub struct Conversation {
    /// What has streamed, and does not fill a row yet.
    unfinished: Option<(DeltaKind, String)>,
    /// The calls whose output has streamed.
    streamed_calls: HashSet<String>,
    /// The ids of the calls that wait for approval, in the order in which they were shown.
    waiting_calls: Vec<String>,
    /// A prompt that is already on the screen, as it was typed there.
    typed: Option<String>,
    totals: Totals,
}

impl Conversation {
    pub fn has_waiting_call(&self) -> bool {
        !self.waiting_calls.is_empty()
    }

    pub fn take_waiting_call(&mut self) -> Option<String> {
        self.waiting_calls.pop()
    }

    pub fn has_shown_prompt(&mut self, prompt: String) {
        self.typed = Some(prompt);
    }

    pub fn show(&mut self, event: Event) -> String {
        self.totals.apply(&event);
        if let Kind::Delta(delta) = event.kind {
            self.streamed_calls.extend(delta.call_id);
            return self.stream(delta.kind, &delta.text);
        }
        let mut rows = self.finish_row();
        if let Some((colour, label, body)) = self.entry(event.kind) {
            rows += &format!("{} {}\n", colour.on(&label), logs::indented(&body));
        }
        rows
    }

    fn entry(&mut self, kind: Kind) -> Option<(Colour, String, String)> {
        match &kind {
            Kind::InferEnd(_) => None,
            Kind::AgentStart(start) if self.typed.take().as_ref() == Some(&start.prompt) => None,
            Kind::ToolResult(result) if self.streamed_calls.remove(&result.call_id) => {
                let last_line = result.output.lines().last().unwrap_or_default();
                (!result.success).then(|| (Colour::Red, "error:".into(), last_line.into()))
            }
            Kind::Suspension(Suspension {
                call: Some(call),
                message,
                ..
            }) => {
                if self.waiting_calls.contains(&call.call_id) {
                    return None;
                }
                self.waiting_calls.push(call.call_id.clone());
                let question = format!("{}\n{message}", describe(call));
                Some((Colour::Yellow, "/approve or /deny:".into(), question))
            }
            Kind::Gate(gate) => {
                self.waiting_calls.retain(|id| *id != gate.call_id);
                None
            }
            Kind::Result(result) if result.success => {
                let tokens = text::count(self.totals.tokens, "token");
                let so_far = format!(
                    "{tokens} so far, cost {}",
                    text::dollars(self.totals.cost_cents)
                );
                Some((Colour::Dim, "done:".into(), so_far))
            }
            _ => logs::entry(kind),
        }
    }

    fn stream(&mut self, kind: DeltaKind, piece: &str) -> String {
        let is_other_kind = self
            .unfinished
            .as_ref()
            .is_some_and(|(open, _)| *open != kind);
        let mut rows = if is_other_kind {
            self.finish_row()
        } else {
            String::new()
        };
        let (_, held) = self.unfinished.take().unwrap_or((kind, String::new()));
        let whole = held + &piece.replace("\r\n", "\n");
        let (ended, open) = whole
            .rsplit_once('\n')
            .map_or((None, &*whole), |(ended, open)| (Some(ended), open));
        for line in ended.into_iter().flat_map(|ended| ended.split('\n')) {
            rows.extend(wrapped(line).iter().map(|words| row(kind, words)));
        }
        let mut open_rows = wrapped(open);
        let last = open_rows.pop().unwrap_or_default();
        let rest = match open.rfind(&*last) {
            Some(start) if !open_rows.is_empty() => &open[start..],
            _ => open,
        };
        rows.extend(open_rows.iter().map(|words| row(kind, words)));
        self.unfinished = Some((kind, rest.into()));
        rows
    }

    fn finish_row(&mut self) -> String {
        let held = self
            .unfinished
            .take()
            .filter(|(_, words)| !words.is_empty());
        held.map(|(kind, words)| row(kind, &words))
            .unwrap_or_default()
    }
}

fn wrapped(line: &str) -> Vec<std::borrow::Cow<'_, str>> {
    let window = crossterm::terminal::window_size().ok();
    let columns = window
        .map(|size| size.columns)
        .filter(|columns| *columns > 0);
    let size = usize::from(columns.unwrap_or(USUAL_COLUMNS));
    textwrap::wrap(line, size.saturating_sub(INDENT.len() + 1).max(1))
}

/// The indent keeps content from passing for an entry of its own.
fn row(kind: DeltaKind, words: &str) -> String {
    match kind {
        DeltaKind::Text => format!("{INDENT}{}\n", text::printable(words)),
        _ => format!("{INDENT}{}\n", Colour::Dim.on(words)),
    }
}
