//! What an agent or a run has spent in some span of time.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::folder::Folder;
use super::inbox::ledger::Ledger;
use crate::trace::spending::{self, Charge};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Amount {
    pub tokens: u64,
    /// The sum of the costs that are known.
    pub cost_cents: Option<f64>,
    pub unpriced_calls: u64,
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.unpriced_calls += other.unpriced_calls;
        if let Some(cents) = other.cost_cents {
            *self.cost_cents.get_or_insert(0.0) += cents;
        }
    }
}

impl From<&Charge> for Amount {
    fn from(charge: &Charge) -> Self {
        Self {
            tokens: charge.tokens,
            cost_cents: charge.cents,
            unpriced_calls: charge.unpriced_calls,
        }
    }
}

#[derive(Serialize)]
pub struct OfTurn {
    /// `None` for a compaction between turns.
    pub turn: Option<u64>,
    /// The number of its prompt.
    pub n: Option<u64>,
    pub at: Timestamp,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Default, Serialize)]
pub struct Spent {
    #[serde(flatten)]
    pub amount: Amount,
    pub turns: Vec<OfTurn>,
}

impl Spent {
    /// `agent` is the one whose trace it is, if any.
    pub fn in_last(span: Duration, trace: &Path, agent: Option<&Folder>) -> Result<Self> {
        let start = Timestamp::now().saturating_sub(span)?;
        let mut spent = Self::default();
        for charge in spending::since(trace, start)? {
            let amount = Amount::from(&charge);
            spent.amount.add(amount);
            match spent
                .turns
                .last_mut()
                .filter(|last| last.turn == charge.turn)
            {
                Some(last) => last.amount.add(amount),
                None => spent.turns.push(OfTurn {
                    turn: charge.turn,
                    n: None,
                    at: charge.at,
                    amount,
                }),
            }
        }
        if let Some(folder) = agent.filter(|_| !spent.turns.is_empty()) {
            let mut ledger = Ledger::read(&folder.inbox())?;
            for one in &mut spent.turns {
                one.n = ledger.label_of(one.turn.unwrap_or(0))?.map(|label| label.n);
            }
        }
        Ok(spent)
    }
}
