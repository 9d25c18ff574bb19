//! An agent's events as they happen, with the deltas between them.
//!
//! Events come from the trace, so none is missed. Deltas come from the supervisor, and may be. What
//! a reply's deltas have left unsaid is made up before its `infer_end`, so they always add up to it.
//! A question that the runner does not record comes from the supervisor's report.

use std::collections::VecDeque;

use anyhow::Result;

use crate::agentd::socket::{Bulletin, Request, Stream, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::report::Report;
use crate::common::jsonl::Forward;
use crate::trace::{Block, Delta, DeltaKind, Event, InferEnd, Kind, content, read};

pub struct Feed {
    folder: Folder,
    lines: Forward,
    /// That of the last event read.
    seq: u64,
    due: Due,
    /// A delta, with the `seq` of the event that it follows.
    held: Option<(u64, Event)>,
    stream: Option<Stream>,
    /// The last event when the stream began. The start of what follows that one has been missed.
    joined_at: Option<u64>,
    while_down: Option<Subscription>,
    reply: Streamed,
    /// The id of the unrecorded question that has been given out.
    question: Option<String>,
    is_report_due: bool,
    ready: VecDeque<Event>,
}

/// How far the trace is to be read.
#[derive(Clone, Copy, PartialEq)]
enum Due {
    Nothing,
    UpTo(u64),
    All,
}

impl Due {
    fn goes_past(self, seq: u64) -> bool {
        match self {
            Self::Nothing => false,
            Self::UpTo(last) => seq < last,
            Self::All => true,
        }
    }
}

/// What deltas have said of the running model call.
#[derive(Default)]
struct Streamed {
    /// Whether it is for a summary or a probe, which is no part of the conversation.
    is_aside: bool,
    text: String,
    thinking: String,
}

impl Feed {
    /// From that offset in the trace on.
    pub async fn open(folder: &Folder, offset: u64) -> Result<Self> {
        let mut feed = Self {
            folder: folder.clone(),
            lines: Forward::open(&folder.trace(), offset)?,
            seq: read::seq_before(&folder.trace(), offset)?,
            due: Due::All,
            held: None,
            stream: None,
            joined_at: None,
            while_down: None,
            reply: Streamed::default(),
            question: None,
            is_report_due: false,
            ready: VecDeque::new(),
        };
        feed.join().await?;
        Ok(feed)
    }

    async fn join(&mut self) -> Result<()> {
        self.stream = Stream::open(&self.folder).await;
        self.joined_at = read::seq_before(&self.folder.trace(), self.trace_bytes()).ok();
        self.due = Due::All;
        self.is_report_due = true;
        Ok(())
    }

    fn trace_bytes(&self) -> u64 {
        self.lines.file().metadata().map_or(0, |found| found.len())
    }

    /// `None` when the agent has been removed. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.next_due()? {
                return Ok(Some(event));
            }
            if self.lines.is_detached() {
                return Ok(None);
            }
            if std::mem::take(&mut self.is_report_due) {
                self.follow_question();
            } else {
                self.wait().await?;
            }
        }
    }

    /// The next that is in the trace by now, without waiting.
    pub fn next_recorded(&mut self) -> Result<Option<Event>> {
        self.due = Due::All;
        self.next_due()
    }

    fn next_due(&mut self) -> Result<Option<Event>> {
        if self.due == Due::All && self.trace_bytes() < self.lines.offset() {
            // The trace has been purged.
            self.lines = Forward::open(&self.folder.trace(), 0)?;
            self.seq = 0;
            self.joined_at = None;
        }
        while self.ready.is_empty() && self.due.goes_past(self.seq) {
            match self
                .lines
                .next_line()?
                .map(|line| read::parse(&line))
                .transpose()?
            {
                Some(event) => self.take_recorded(event),
                None => self.due = Due::Nothing,
            }
        }
        if self.ready.is_empty()
            && let Some((_, delta)) = self.held.take().filter(|(after, _)| *after == self.seq)
        {
            self.take_delta(delta);
        }
        Ok(self.ready.pop_front())
    }

    async fn wait(&mut self) -> Result<()> {
        let Some(stream) = &mut self.stream else {
            if self.while_down.is_none() {
                self.while_down = Some(Subscription::open(&self.folder, Request::Look).await);
            }
            if let Some(subscription) = &mut self.while_down {
                subscription.changed().await?;
            }
            return self.join().await;
        };
        self.while_down = None;
        self.due = Due::All;
        match stream.next().await {
            Some(Bulletin::Changed) => self.is_report_due = true,
            Some(Bulletin::Recorded(seq)) => self.due = Due::UpTo(seq),
            Some(Bulletin::Delta(after, delta)) => {
                self.due = Due::UpTo(after);
                self.held = Some((after, *delta));
            }
            None => self.stream = None,
        }
        Ok(())
    }

    fn follow_question(&mut self) {
        let question = Report::open_question(&self.folder);
        let call = question.as_ref().and_then(|open| open.call.as_ref());
        let id = call.map(|call| call.call_id.clone());
        if id != self.question {
            self.question = id;
            self.ready.extend(question.map(Event::unrecorded));
        }
    }

    fn take_delta(&mut self, event: Event) {
        let Kind::Delta(delta) = &event.kind else {
            return;
        };
        let is_whole = Some(self.seq) > self.joined_at && !self.reply.is_aside;
        match delta.kind {
            DeltaKind::Output => {}
            DeltaKind::Text if is_whole => self.reply.text += &delta.text,
            DeltaKind::Thinking if is_whole => self.reply.thinking += &delta.text,
            _ => return,
        }
        self.ready.push_back(event);
    }

    fn take_recorded(&mut self, event: Event) {
        self.seq = event.seq.unwrap_or(self.seq);
        match &event.kind {
            Kind::InferStart(start) => {
                self.reply = Streamed {
                    is_aside: start.purpose.probe || start.purpose.summarize.is_some(),
                    ..Streamed::default()
                };
            }
            Kind::InferEnd(end) if !end.summary && !end.probe => self.make_up(end, &event),
            _ => {}
        }
        self.ready.push_back(event);
    }

    fn make_up(&mut self, end: &InferEnd, event: &Event) {
        let streamed = std::mem::take(&mut self.reply);
        let thoughts = end.content.iter().filter_map(|block| match block {
            Block::Thinking { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let parts = [
            (DeltaKind::Thinking, thoughts.collect(), streamed.thinking),
            (
                DeltaKind::Text,
                content::text_of(&end.content),
                streamed.text,
            ),
        ];
        for (kind, whole, said) in parts {
            let Some(rest) = whole.strip_prefix(&said).filter(|rest| !rest.is_empty()) else {
                continue;
            };
            let delta = Delta {
                kind,
                index: 0,
                text: rest.into(),
                call_id: None,
                tool_name: None,
            };
            self.ready.push_back(Event {
                kind: delta.into(),
                timestamp: event.timestamp,
                seq: None,
                turn: event.turn,
            });
        }
    }
}
