//! What a run has spent, and when.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::{Header, Kind, read};
use crate::common::jsonl::Backward;

/// The `runner` of the `session_start` that ends what a fork has copied.
pub const FORK: &str = "agentd fork";
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One model call, or all those of one delegate.
pub struct Charge {
    pub at: Timestamp,
    pub turn: Option<u64>,
    pub tokens: u64,
    pub cents: Option<f64>,
    pub unpriced_calls: u64,
}

impl Charge {
    pub fn of(kind: &Kind, at: Timestamp, turn: Option<u64>) -> Option<Self> {
        let (usage, cents, unpriced_calls) = kind.spent()?;
        Some(Self {
            at,
            turn,
            tokens: usage.total(),
            cents,
            unpriced_calls,
        })
    }

    /// A server that reports no usage leaves a budget blind, so its reply counts as all of it.
    fn cents_against(&self, budget: f64) -> f64 {
        let is_blind = self.unpriced_calls > 0 && self.tokens == 0;
        if is_blind {
            budget
        } else {
            self.cents.unwrap_or(0.0)
        }
    }
}

/// The oldest first. Only that part of the trace is read.
pub fn since(trace: &Path, start: Timestamp) -> Result<VecDeque<Charge>> {
    let mut charges = VecDeque::new();
    let mut lines = Backward::open(trace, None)?;
    while let Some(line) = lines.next_line()? {
        if line.contains(FORK)
            && matches!(read::parse(&line)?.kind, Kind::SessionStart(start) if start.runner == FORK)
        {
            break;
        }
        if !line.contains("\"cost_cents\"") {
            continue;
        }
        let at = line.parse(|bytes| Ok(serde_json::from_slice::<Header>(bytes)?.timestamp))?;
        if at < start {
            break;
        }
        let event = read::parse(&line)?;
        if let Some(charge) = Charge::of(&event.kind, at, event.turn) {
            charges.push_front(charge);
        }
    }
    Ok(charges)
}

/// The charges of the last 24 hours.
#[derive(Default)]
pub struct LastDay(VecDeque<Charge>);

impl LastDay {
    pub fn read(trace: &Path) -> Result<Self> {
        since(trace, Timestamp::now() - DAY).map(Self)
    }

    pub fn add(&mut self, charge: Charge) {
        while self
            .0
            .pop_front_if(|old| old.at + DAY <= charge.at)
            .is_some()
        {}
        self.0.push_back(charge);
    }

    /// The sum of the costs that are known.
    pub fn cents(&self) -> Option<f64> {
        self.recent()
            .filter_map(|charge| charge.cents)
            .reduce(|a, b| a + b)
    }

    pub fn latest(&self) -> Option<Timestamp> {
        self.0.back().map(|charge| charge.at)
    }

    fn recent(&self) -> impl Iterator<Item = &Charge> {
        let start = Timestamp::now() - DAY;
        self.0.iter().filter(move |charge| charge.at > start)
    }

    pub fn cents_left(&self, budget: f64) -> f64 {
        budget
            - self
                .recent()
                .map(|charge| charge.cents_against(budget))
                .sum::<f64>()
    }

    /// How many more like the latest fit in the budget.
    pub fn charges_left(&self, budget: f64) -> usize {
        let latest = self.0.back().map(|charge| charge.cents_against(budget));
        (self.cents_left(budget) / latest.unwrap_or(0.0)) as usize
    }

    /// When some of the budget is free again, if none is now.
    pub fn spent_until(&self, budget: f64) -> Option<Timestamp> {
        let mut cents = 0.0;
        let mut newest_first = self.0.iter().rev();
        let filling = newest_first.find(|charge| {
            cents += charge.cents_against(budget);
            cents >= budget
        });
        Some(filling?.at + DAY).filter(|until| *until > Timestamp::now())
    }
}
