//! Prices and context windows, from the table that `build.rs` makes of `genai-prices`.

use crate::trace::Usage;

static TABLE: &str = include_str!(concat!(env!("OUT_DIR"), "/catalogue.tsv"));

/// Dollars per million tokens, for prompts of `from_tokens` or more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    pub from_tokens: u64,
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

#[derive(Default)]
pub struct Listing {
    pub window: Option<u64>,
    /// Empty if the price is unknown.
    pub tiers: Vec<Tier>,
}

pub fn cost_cents(tiers: &[Tier], usage: Usage) -> Option<f64> {
    let tier = tiers.iter().rfind(|tier| tier.from_tokens <= usage.prompt().max(1))?;
    let microdollars = usage.input as f64 * tier.input
        + usage.output as f64 * tier.output
        + usage.cache_read as f64 * tier.cache_read
        + usage.cache_write as f64 * tier.cache_write;
    Some(microdollars / 1e4)
}

/// Finds a model by its name, or else by that of the family whose dated snapshot it is.
pub fn find(provider: &str, model: &str) -> Option<Listing> {
    if provider.is_empty() {
        return None;
    }
    let model = model.to_lowercase();
    let family = undated(&model);
    let names = [(&*model, ""), (family, ""), (family, "-latest"), (family, "-0")];
    names.iter().find_map(|(name, suffix)| row(&format!("\n{provider}\t{name}{suffix}\t")))
}

/// The names that a provider has in the catalogue.
pub fn names(provider: &str) -> impl Iterator<Item = &'static str> {
    TABLE
        .lines()
        .filter_map(move |row| row.strip_prefix(provider)?.strip_prefix('\t')?.split('\t').next())
}

fn undated(model: &str) -> &str {
    let is_date = |text: &str| {
        text.bytes().filter(u8::is_ascii_digit).count() == 8 && text.starts_with("-20")
    };
    let splits = ["-20250101", "-2025-01-01"]
        .map(|date| model.split_at_checked(model.len().saturating_sub(date.len())));
    splits.into_iter().flatten().find(|(_, end)| is_date(end)).map_or(model, |(family, _)| family)
}

fn row(key: &str) -> Option<Listing> {
    let start = memchr::memmem::find(TABLE.as_bytes(), key.as_bytes())? + key.len();
    let mut fields = TABLE[start..].split('\n').next()?.split('\t');
    let window = fields.next()?.parse().ok();
    let tier = |field: &str| {
        let numbers: Vec<f64> = field.split(' ').filter_map(|number| number.parse().ok()).collect();
        let [from, input, output, cache_read, cache_write] = numbers.try_into().ok()?;
        Some(Tier { from_tokens: from as u64, input, output, cache_read, cache_write })
    };
    Some(Listing { window, tiers: fields.filter_map(tier).collect() })
}
