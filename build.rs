//! Flattens the `genai-prices` catalogue into a small text table.
//!
//! Decoding that catalogue takes ten times as long as a whole run of `agent`, so it happens here.
//! A row is `provider, model, window`, then `from_tokens input output cache_read cache_write` for
//! each price tier, in dollars per million tokens. Tabs separate them.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

const PROVIDERS: [&str; 8] =
    ["anthropic", "deepseek", "google", "groq", "mistral", "openai", "openrouter", "x-ai"];
const LARGEST_PROMPT: u64 = 4_000_000;

/// The marginal rates for a prompt of `size` tokens.
fn rates(provider: &str, model: &str, size: u64, at: SystemTime) -> Option<[f64; 4]> {
    let price = |extra: Option<UsageKey>| {
        let mut usage = Usage::from([(UsageKey::INPUT_TOKENS, size as f64)]);
        if let Some(key) = extra {
            usage.insert(key, size as f64);
        }
        let request =
            PriceRequest::new(model, &usage).with_provider_id(provider).with_timestamp(at);
        genai_prices::calculate(&request).ok()
    };
    let plain = price(Some(UsageKey::OUTPUT_TOKENS))?;
    let read = price(Some(UsageKey::CACHE_READ_TOKENS))?;
    let write = price(Some(UsageKey::CACHE_WRITE_TOKENS))?;
    let dollars = [plain.input_price, plain.output_price, read.input_price, write.input_price];
    Some(dollars.map(|total| (total / size as f64 * 1e12).round() / 1e6))
}

fn tiers(provider: &str, model: &str) -> Option<String> {
    // Some providers discount quiet hours. The peak rate never lets a budget overrun.
    let hours = (0..7 * 6).map(|step| SystemTime::now() + Duration::from_hours(4 * step));
    let input_rate = |at| rates(provider, model, 1, at).map_or(0, |rates| (rates[0] * 1e6) as u64);
    let peak = hours.rev().max_by_key(|at| input_rate(*at))?;
    let rates = |size| rates(provider, model, size, peak);

    // The catalogue gives an unpriced model a price of zero, and unknown must not read as free.
    rates(1).filter(|rates| rates[0] > 0.0 || model.ends_with(":free"))?;
    let (mut row, mut from) = (String::new(), 1);
    loop {
        let current = rates(from)?;
        let [input, output, read, write] = current;
        write!(row, "\t{from} {input} {output} {read} {write}").ok()?;
        if rates(LARGEST_PROMPT)? == current {
            return Some(row);
        }
        let mut above = LARGEST_PROMPT;
        while above - from > 1 {
            let middle = from.midpoint(above);
            if rates(middle)? == current { from = middle } else { above = middle }
        }
        from = above;
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut table = String::new();
    for provider in Calculator::bundled().providers().filter(|p| PROVIDERS.contains(&p.id())) {
        let ids = provider.models().map(|model| model.id().to_owned());
        let aliases = provider.models().map(|model| format!("{}-latest", model.id()));
        for name in ids.chain(aliases.filter(|_| provider.id() != "openrouter")) {
            let usage = Usage::new();
            let request = PriceRequest::new(&name, &usage).with_provider_id(provider.id());
            let Ok(matched) = genai_prices::calculate(&request) else { continue };
            let model = provider.models().find(|model| model.id() == matched.model_id);
            let window = model.and_then(|model| model.context_window());
            let window = window.map(|size| size.to_string()).unwrap_or_default();
            let tiers = tiers(provider.id(), &name).unwrap_or_default();
            write!(table, "\n{}\t{}\t{window}{tiers}", provider.id(), name.to_lowercase())?;
        }
    }
    std::fs::write(format!("{}/catalogue.tsv", std::env::var("OUT_DIR")?), table)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
