//! What turns and undos have changed in the working folder: the pairs of snapshots in a trace.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use crate::common::jsonl::Backward;
use crate::trace::{Event, Kind, Snapshot, Stage, read};

pub struct Change {
    /// That of its first snapshot.
    pub seq: u64,
    pub began_at: Timestamp,
    /// `None` for an undo.
    pub turn: Option<u64>,
    pub before: Snapshot,
    /// With its `seq`. `None` while the change goes on.
    pub after: Option<(u64, Snapshot)>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        let is_same =
            |(_, after): &(u64, Snapshot)| after.tree == self.before.tree && after.error.is_none();
        self.after.as_ref().is_some_and(is_same)
    }
}

/// The newest first, and only as far back as it is asked to go.
pub struct Changes(Backward);

impl Changes {
    pub fn open(trace: &Path) -> Result<Self> {
        Backward::open(trace, None).map(Self)
    }

    /// The newest that has not been passed yet, and that `is_wanted`.
    pub fn find(&mut self, mut is_wanted: impl FnMut(&Change) -> bool) -> Result<Option<Change>> {
        let mut after = None;
        while let Some(line) = self.0.next_line()? {
            let Some(Event {
                kind: Kind::Snapshot(snapshot),
                seq: Some(seq),
                turn,
                timestamp,
            }) = read::parse_if(&line, "\"snapshot\"")?
            else {
                continue;
            };
            if snapshot.stage != Stage::Before {
                after = Some((seq, snapshot));
                continue;
            }
            let change = Change {
                seq,
                began_at: timestamp,
                turn,
                before: snapshot,
                after: after.take(),
            };
            if is_wanted(&change) {
                return Ok(Some(change));
            }
        }
        Ok(None)
    }
}

/// The folder as it was at the event `seq`. In the midst of a change, that is as the change found it.
pub fn snapshot_at(trace: &Path, seq: u64) -> Result<Option<(Snapshot, Timestamp)>> {
    let mut changes = Changes::open(trace)?;
    let mut found = None;
    while let Some(change) = changes.find(|_| true)? {
        match change.after {
            // What the next change found is truer, as it has the user's own edits since.
            Some((end, after)) if end <= seq && after.error.is_none() => {
                return Ok(found.or(Some((after, Timestamp::now()))));
            }
            _ => found = Some((change.before, change.began_at)),
        }
    }
    Ok(found)
}
