//! The rows of `agentd top`.

use std::collections::BTreeMap;

use anyhow::Result;
use textwrap::core::display_width;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::status::{Phase, Status};
use crate::common::colour::Colour;
use crate::common::jsonl::{Backward, Forward};
use crate::common::{json, text};
use crate::trace::spending::{Charge, LastDay};
use crate::trace::{Kind, read};

const HEADER: [&str; 7] = [
    "NAME", "STATE", "QUEUE", "CONTEXT", "24H", "TOTAL", "ACTIVITY",
];
/// The columns that go, in this order, for as long as the activity has too little room.
const DISPENSABLE: [usize; 3] = [5, 3, 4];
const LEAST_FOR_ACTIVITY: usize = 24;
const STATE: usize = 1;

pub struct Member {
    pub status: Status,
    /// `None` if the trace cannot be read, which the status then says.
    usage: Option<Usage>,
}

/// It follows the trace, so that a busy day is read only once.
struct Usage {
    lines: Forward,
    last_day: LastDay,
    context_tokens: u64,
}

impl Member {
    pub fn refreshed(before: Option<Self>, folder: &Folder) -> Self {
        let followed = before.and_then(|member| member.usage?.read_on().ok()?);
        Self {
            status: Status::of_agent(folder),
            usage: followed.or_else(|| Usage::read(folder).ok()),
        }
    }

    fn cents_today(&self) -> Option<f64> {
        self.usage.as_ref()?.last_day.cents()
    }

    fn cells(&self) -> [String; 7] {
        let status = &self.status;
        let context = self.usage.as_ref().map_or(0, |usage| usage.context_tokens);
        let dollars =
            |cents: Option<f64>| cents.map_or("-".into(), |cents| format!("${:.2}", cents / 100.0));
        [
            status.name.clone(),
            super::status::phase(status),
            status.queued.to_string(),
            format!("{}k", context.div_ceil(1000)),
            dollars(self.cents_today()),
            dollars(status.cost_cents),
            status
                .parked
                .as_ref()
                .map_or(status.summary.clone(), |parked| {
                    format!(
                        "{}, until {} UTC",
                        parked.reason,
                        parked.until.strftime("%m-%d %H:%M")
                    )
                }),
        ]
    }
}

impl Usage {
    fn read(folder: &Folder) -> Result<Self> {
        let trace = folder.trace();
        let mut back = Backward::open(&trace, None)?;
        let lines = Forward::open(&trace, back.offset())?;
        let last_day = LastDay::read(&trace)?;
        let mut context = None;
        while let Some(line) = back.next_line()?.filter(|_| context.is_none()) {
            context = context_after(&read::parse(&line)?.kind);
        }
        Ok(Self {
            lines,
            last_day,
            context_tokens: context.unwrap_or(0),
        })
    }

    /// `None` if the trace has been purged or replaced.
    fn read_on(mut self) -> Result<Option<Self>> {
        if self.lines.is_detached() || self.lines.file().metadata()?.len() < self.lines.offset() {
            return Ok(None);
        }
        while let Some(line) = self.lines.next_line()? {
            let event = read::parse(&line)?;
            self.context_tokens = context_after(&event.kind).unwrap_or(self.context_tokens);
            let is_new = |charge: &Charge| self.last_day.latest() < Some(charge.at);
            if let Some(charge) = Charge::of(&event.kind, event.timestamp, None).filter(is_new) {
                self.last_day.add(charge);
            }
        }
        Ok(Some(self))
    }
}

fn context_after(kind: &Kind) -> Option<u64> {
    match kind {
        Kind::InferEnd(end) if end.joins_history() => Some(end.usage.total()),
        Kind::Reset(_) => Some(0),
        _ => None,
    }
}

/// A summary, the header, and one row for each. None is wider than `columns`.
pub fn rows(members: &[&Member], columns: usize) -> Vec<String> {
    let one_line = |cell: String| text::printable(&cell).replace(['\n', '\t'], " ");
    let mut table = vec![HEADER.map(String::from)];
    table.extend(members.iter().map(|member| member.cells().map(one_line)));
    let width_of = |column: usize| {
        table
            .iter()
            .map(|cells| display_width(&cells[column]) + 2)
            .max()
    };
    let mut widths: Vec<usize> = (0..HEADER.len() - 1).filter_map(width_of).collect();
    for column in DISPENSABLE {
        if widths.iter().sum::<usize>() + LEAST_FOR_ACTIVITY > columns {
            widths[column] = 0;
        }
    }
    let mut rows = vec![cut(&summary(members), columns).to_owned()];
    rows.push(Colour::Bold.on(&row(&table[0], &widths, columns, None)));
    for (cells, member) in table[1..].iter().zip(members) {
        rows.push(row(
            cells,
            &widths,
            columns,
            Some(colour_of(member.status.status)),
        ));
    }
    rows
}

fn row(cells: &[String], widths: &[usize], mut room: usize, colour: Option<Colour>) -> String {
    let mut row = String::new();
    for (column, cell) in cells.iter().enumerate() {
        let padded = match widths.get(column) {
            Some(0) => continue,
            Some(width) => format!("{cell:width$}"),
            None => cell.clone(),
        };
        let shown = cut(&padded, room);
        room -= display_width(shown);
        match colour.filter(|_| column == STATE) {
            Some(colour) => row += &colour.on(shown),
            None => row += shown,
        }
    }
    row.trim_end().into()
}

fn cut(words: &str, columns: usize) -> &str {
    let mut ends = words
        .char_indices()
        .map(|(at, character)| at + character.len_utf8());
    let too_wide = ends.find(|end| display_width(&words[..*end]) > columns);
    too_wide.map_or(words, |end| text::head(words, end - 1))
}

fn colour_of(phase: Phase) -> Colour {
    match phase {
        Phase::Running => Colour::Green,
        Phase::Waiting | Phase::Parked => Colour::Yellow,
        Phase::Failed => Colour::Red,
        Phase::Idle => Colour::Cyan,
        Phase::Stopped | Phase::Completed => Colour::Dim,
    }
}

fn summary(members: &[&Member]) -> String {
    let mut counts = BTreeMap::new();
    for member in members {
        *counts.entry(json::name(&member.status.status)).or_insert(0) += 1;
    }
    let mut parts = vec![text::count(members.len() as u64, "agent")];
    let cents = members
        .iter()
        .filter_map(|member| member.cents_today())
        .reduce(|a, b| a + b);
    parts.extend(cents.map(|cents| format!("${:.2} in 24 h", cents / 100.0)));
    parts.extend(
        counts
            .iter()
            .map(|(phase, count)| format!("{count} {phase}")),
    );
    parts.join(" · ")
}
