//! What is known of each hosted model, from `catalogue/models.tsv`.
//!
//! A lookup searches the text and parses one row, so a start costs no more for a larger table.

use super::table;
use super::thinking::{Level, ThinkingFormat};
use crate::trace::{Api, Usage};

static TABLE: &str = include_str!("../../catalogue/models.tsv");

/// Dollars per million tokens, for prompts of `from_tokens` or more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    pub from_tokens: u64,
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Tier {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .split(' ')
            .map_while(|number| number.parse::<f64>().ok());
        Some(Self {
            from_tokens: numbers.next()? as u64,
            input: numbers.next()?,
            output: numbers.next()?,
            cache_read: numbers.next()?,
            cache_write: numbers.next()?,
        })
    }

    pub fn for_prompt(tiers: &[Self], tokens: u64) -> Option<Self> {
        tiers
            .iter()
            .rfind(|tier| tier.from_tokens <= tokens.max(1))
            .copied()
    }

    /// What Anthropic charges where the cache is to last an hour.
    pub fn with_long_cache(self) -> Self {
        Self {
            cache_write: 2.0 * self.input,
            ..self
        }
    }

    pub fn cents(self, usage: Usage) -> f64 {
        let microdollars = usage.input as f64 * self.input
            + usage.output as f64 * self.output
            + usage.cache_read as f64 * self.cache_read
            + usage.cache_write as f64 * self.cache_write;
        microdollars / 1e4
    }
}

/// What is `None` or empty is unknown.
#[derive(Default)]
pub struct Listing {
    pub provider: &'static str,
    pub id: &'static str,
    pub api: Option<Api>,
    /// Where that is not the provider's usual one.
    pub base_url: &'static str,
    pub window: Option<u64>,
    pub max_output: Option<u64>,
    pub takes_images: Option<bool>,
    pub thinking_format: Option<ThinkingFormat>,
    pub thinking_levels: Vec<Level>,
    /// Whether it wants `reasoning_content` on every earlier reply.
    pub echoes_reasoning: Option<bool>,
    pub tiers: Vec<Tier>,
}

impl Listing {
    fn parse(row: &'static str) -> Option<Self> {
        let mut fields = table::fields(row);
        Some(Self {
            provider: fields.next()?,
            id: fields.next()?,
            api: table::variant(fields.next()?),
            base_url: fields.next()?,
            window: fields.next()?.parse().ok(),
            max_output: fields.next()?.parse().ok(),
            takes_images: table::switch(fields.next()?),
            thinking_format: table::variant(fields.next()?),
            thinking_levels: fields
                .next()?
                .split(',')
                .filter_map(|one| one.parse().ok())
                .collect(),
            echoes_reasoning: table::switch(fields.next()?),
            tiers: fields.next()?.split(',').filter_map(Tier::parse).collect(),
        })
    }

    /// Of older models, and of other names for a model, only the price and the window are known.
    pub fn is_complete(&self) -> bool {
        self.api.is_some()
    }
}

/// Where the data is from, and of what date.
pub fn credit() -> &'static str {
    TABLE
        .lines()
        .next()
        .unwrap_or_default()
        .trim_start_matches("# ")
}

pub fn all() -> impl Iterator<Item = Listing> {
    table::rows(TABLE).filter_map(Listing::parse)
}

/// A provider's rows stand together.
fn rows_of(provider: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let start = memchr::memmem::find(TABLE.as_bytes(), format!("\n{provider}\t").as_bytes());
    let rows = TABLE[start.map_or(TABLE.len(), |start| start + 1)..].lines();
    rows.map_while(move |row| {
        let rest = row.strip_prefix(provider)?.strip_prefix('\t')?;
        Some((rest.split_once('\t')?.0, row))
    })
}

pub fn of_provider(provider: &str) -> impl Iterator<Item = Listing> {
    rows_of(provider).filter_map(|(_, row)| Listing::parse(row))
}

/// Finds a model by its name, or by that of the family whose dated snapshot it is.
pub fn find(provider: &str, model: &str) -> Option<Listing> {
    let named = |name: &str| {
        let (_, row) = rows_of(provider).find(|(id, _)| id.eq_ignore_ascii_case(name))?;
        Listing::parse(row)
    };
    let exact = named(model);
    if exact.as_ref().is_some_and(Listing::is_complete) {
        return exact;
    }
    let name = undated(model).trim_end_matches("-latest");
    let family = ["", "-latest", "-0"]
        .iter()
        .find_map(|suffix| named(&format!("{name}{suffix}")));
    match (exact, family) {
        (Some(exact), Some(family)) => Some(Listing {
            tiers: exact.tiers,
            ..family
        }),
        (exact, family) => exact.or(family),
    }
}

/// Whether the provider has a model whose name begins with the same word, as in `gpt-7`.
pub fn has_family_of(provider: &str, model: &str) -> bool {
    fn first_word(name: &str) -> &str {
        name.split(['-', '/']).next().unwrap_or(name)
    }
    rows_of(provider).any(|(id, _)| first_word(id).eq_ignore_ascii_case(first_word(model)))
}

fn undated(model: &str) -> &str {
    let is_date = |text: &str| {
        text.bytes().filter(u8::is_ascii_digit).count() == 8 && text.starts_with("-20")
    };
    let splits = ["-20250101", "-2025-01-01"]
        .map(|date| model.split_at_checked(model.len().saturating_sub(date.len())));
    splits
        .into_iter()
        .flatten()
        .find(|(_, end)| is_date(end))
        .map_or(model, |(family, _)| family)
}
