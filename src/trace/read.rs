//! Reading a trace file, at a cost that follows what is asked for and not the file's size.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::suspension::{follow_waiting_call, is_waiting_after};
use super::{
    Compaction, Configuration, Event, FORMAT, Header, Kind, SessionStart, Snapshot, Stage, State,
    ToolCall, Totals, TurnResult,
};
use crate::common::jsonl::{Backward, Forward, Line};

/// The events from some offset on.
pub struct Events(Forward);

impl Events {
    pub fn open(path: &Path, offset: u64) -> Result<Self> {
        Forward::open(path, offset).map(Self)
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_line().transpose().map(|line| parse(&line?))
    }
}

pub fn parse(line: &Line) -> Result<Event> {
    let event = line.parse(Event::parse)?;
    // compat: begin
    #[cfg(feature = "compat")]
    crate::compat::slips::ensure_begins_no_session(line)?;
    // compat: end
    if let Kind::SessionStart(SessionStart { format, .. }) = event.kind {
        ensure!(
            format <= FORMAT,
            "the trace is in format {format}, and this release reads up to {FORMAT}; upgrade"
        );
    }
    Ok(event)
}

/// The line's event if it has that name. Most other lines are ruled out without being parsed.
pub fn parse_if(line: &Line, quoted_name: &str) -> Result<Option<Event>> {
    let event = line
        .contains(quoted_name)
        .then(|| parse(line))
        .transpose()?;
    Ok(event.filter(|event| event.kind.name() == quoted_name.trim_matches('"')))
}

pub fn seq_of(line: &Line) -> Result<u64> {
    line.parse(|bytes| Ok(serde_json::from_slice::<Header>(bytes)?.seq.unwrap_or(0)))
}

/// The offset just past the last event whose `seq` is at most the given one.
pub fn offset_after(path: &Path, seq: u64) -> Result<u64> {
    let mut low = 0;
    let mut high = Backward::open(path, None)?.offset();
    while low < high {
        let start = Backward::open(path, Some(low.midpoint(high)))?.offset();
        match Forward::open(path, start)?.next_line()? {
            Some(line) if seq_of(&line)? <= seq => low = line.end,
            _ => high = start,
        }
    }
    Ok(low)
}

/// The same for a `seq` that a user has named, or else the end of the last event.
pub fn offset_after_named(path: &Path, seq: Option<u64>) -> Result<u64> {
    let offset = offset_after(path, seq.unwrap_or(u64::MAX))?;
    let found = seq_before(path, offset)?;
    ensure!(
        seq.is_none_or(|seq| seq > 0 && seq == found),
        "the trace has no event with that seq; `agentd replay` lists them"
    );
    Ok(offset)
}

/// After a purge, another event may have that `seq`. The time tells them apart.
pub fn event_at(path: &Path, seq: u64, time: Timestamp) -> Result<Option<Event>> {
    let event = event_before(path, offset_after(path, seq)?)?;
    Ok(event.filter(|event| event.timestamp == time))
}

/// The state at `end`, or at the end of the file. Only the live part of the trace is read.
pub fn state(path: &Path, end: Option<u64>) -> Result<State> {
    let mut lines = Forward::open(path, live_start(path, end)?)?;
    let mut state = State::default();
    while let Some(line) = lines
        .next_line()?
        .filter(|line| end.is_none_or(|end| line.end <= end))
    {
        state.apply(parse(&line)?);
    }
    Ok(state)
}

/// The last `result` before anything that is still in the history: a fold may start there.
pub fn live_start(path: &Path, end: Option<u64>) -> Result<u64> {
    let mut lines = Backward::open(path, end)?;
    let mut oldest_live = None;
    while let Some(line) = lines.next_line()? {
        if let Some(oldest) = oldest_live {
            if parse_if(&line, "\"result\"")?.is_some_and(|result| result.seq < Some(oldest)) {
                return Ok(line.start);
            }
        } else if let Some(Event {
            kind: Kind::Compaction(cut),
            seq,
            ..
        }) = parse_if(&line, "\"compaction\"")?
        {
            oldest_live = cut.pinned.or(cut.kept_from).or(seq);
        } else if let Some(reset) = parse_if(&line, "\"reset\"")? {
            oldest_live = reset.seq;
        }
    }
    Ok(0)
}

/// The `session_start` of the last runner before `end`, with the configuration that held at `end`.
pub fn session(path: &Path, end: Option<u64>) -> Result<Option<SessionStart>> {
    let mut lines = Backward::open(path, end)?;
    let mut latest: Option<Configuration> = None;
    while let Some(line) = lines.next_line()? {
        if !line.contains("\"system_prompt\"") && !line.contains("\"configured_by\"") {
            continue;
        }
        match parse(&line)?.kind {
            Kind::Compaction(Compaction {
                configured_by: Some(events),
                ..
            }) => {
                let configuring = event_before(path, offset_after(path, events.latest)?)?;
                if let Some(Kind::Configuration(found)) = configuring.map(|event| event.kind) {
                    latest = latest.or(Some(found));
                }
                // Only ever further back, whatever a damaged event says.
                let next = offset_after(path, events.session_start)?.min(line.start);
                lines = Backward::open(path, Some(next))?;
            }
            Kind::Configuration(configuration) => latest = latest.or(Some(configuration)),
            Kind::SessionStart(start) if start.configuration.has_model() => {
                let configuration = latest.unwrap_or(start.configuration);
                return Ok(Some(SessionStart {
                    configuration,
                    ..start
                }));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// The runner that began the trace. The rest of that event is long, and is not read.
pub fn first_runner(path: &Path) -> Result<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Start {
        runner: String,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct First {
        data: Start,
    }
    let mut lines = Forward::open(path, 0)?;
    let Some(line) = lines.next_line()? else {
        return Ok(String::new());
    };
    Ok(line
        .parse(|bytes| serde_json::from_slice::<First>(bytes))?
        .data
        .runner)
}

/// The `result` of the given turn. The search starts from the end.
pub fn result_of(path: &Path, turn: u64) -> Result<Option<Event>> {
    let mut lines = Backward::open(path, None)?;
    while let Some(line) = lines.next_line()? {
        if let Some(result) =
            parse_if(&line, "\"result\"")?.filter(|result| result.turn <= Some(turn))
        {
            return Ok(Some(result).filter(|result| result.turn == Some(turn)));
        }
    }
    Ok(None)
}

/// The last event before `end`.
pub fn event_before(path: &Path, end: u64) -> Result<Option<Event>> {
    Backward::open(path, Some(end))?
        .next_line()?
        .map(|line| parse(&line))
        .transpose()
}

/// Its `seq`, or 0 if there is none.
pub fn seq_before(path: &Path, end: u64) -> Result<u64> {
    let event = event_before(path, end)?;
    Ok(event.and_then(|event| event.seq).unwrap_or(0))
}

/// How things stand, from the last `result` on.
#[derive(Default)]
pub struct Standing {
    pub totals: Totals,
    pub result: Option<TurnResult>,
    /// The prompt of the turn that has no result yet.
    pub open_prompt: Option<String>,
    /// Whether that turn may be continued.
    pub is_waiting: bool,
    /// The call that waits for a person's approval.
    pub waiting_call: Option<ToolCall>,
    /// Why the turn last had to wait.
    pub waiting_reason: String,
    /// The one that the open turn took before its changes, unless it has taken one after them.
    pub open_snapshot: Option<Snapshot>,
    /// The same for an undo, which is outside any turn.
    pub open_undo: Option<Snapshot>,
    pub last: Option<Event>,
}

pub fn standing(path: &Path) -> Result<Standing> {
    let mut lines = Backward::open(path, None)?;
    let end = lines.offset();
    let mut result = None;
    let mut after_result = 0;
    while result.is_none()
        && let Some(line) = lines.next_line()?
    {
        result = parse_if(&line, "\"result\"")?;
        if result.is_some() {
            after_result = line.end;
        }
    }
    // Most traces end with a result.
    let later = (after_result < end).then(|| Events::open(path, after_result));
    let mut standing = Standing::default();
    for event in result
        .map(Ok)
        .into_iter()
        .chain(later.transpose()?.into_iter().flatten())
    {
        let event = event?;
        standing.totals.apply(&event);
        match &event.kind {
            Kind::Result(result) => {
                standing.result = Some(result.clone());
                standing.open_prompt = None;
                standing.open_snapshot = None;
            }
            Kind::Suspension(suspension) => standing.waiting_reason = suspension.message.clone(),
            Kind::Snapshot(snapshot) => {
                let open = match standing.open_prompt {
                    Some(_) => &mut standing.open_snapshot,
                    None => &mut standing.open_undo,
                };
                *open = (snapshot.stage == Stage::Before).then(|| snapshot.clone());
            }
            Kind::AgentStart(start) => {
                standing.open_prompt = Some(start.prompt.clone());
                standing.open_undo = None;
            }
            _ => {}
        }
        follow_waiting_call(&mut standing.waiting_call, &event.kind);
        standing.is_waiting = is_waiting_after(&event.kind, standing.is_waiting);
        standing.last = Some(event);
    }
    Ok(standing)
}
