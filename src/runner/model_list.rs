//! `agent --list-models`: the catalogue, for people.

use anyhow::{Result, ensure};

use crate::common::{json, text};
use crate::provider::catalogue::{self, Listing};
use crate::provider::presets;

const COLUMNS: [&str; 10] = [
    "PROVIDER", "MODEL", "API", "WINDOW", "OUTPUT", "IMAGES", "THINKING", "$ IN", "$ OUT", "KEY",
];

/// A word also finds the older models, of which only the price and the window are known.
pub fn table(word: Option<&str>) -> Result<String> {
    let is_wanted = |listing: &Listing| match word {
        Some(word) => {
            let name = format!("{}/{}", listing.provider, listing.id);
            name.to_lowercase().contains(&word.trim().to_lowercase())
        }
        None => listing.is_complete(),
    };
    let rows: Vec<_> = catalogue::all().filter(is_wanted).map(row).collect();
    ensure!(
        !rows.is_empty(),
        "no model in the catalogue has {:?} in its name",
        word.unwrap_or("")
    );
    let note = "Prices are for a million tokens, and + means more for a long prompt.";
    Ok(format!(
        "{}\n\n{note}\n{}",
        text::table(&COLUMNS, rows),
        catalogue::credit()
    ))
}

fn row(listing: Listing) -> [String; COLUMNS.len()] {
    let shown = |fact: Option<String>| fact.filter(|fact| !fact.is_empty()).unwrap_or("-".into());
    let levels: Vec<String> = listing
        .thinking_levels
        .iter()
        .map(|one| json::name(&one.level))
        .collect();
    let rise = if listing.tiers.len() > 1 { "+" } else { "" };
    let tier = listing.tiers.first();
    [
        listing.provider.into(),
        listing.id.into(),
        shown(listing.api.map(|api| json::name(&api))),
        shown(listing.window.map(|tokens| tokens.to_string())),
        shown(listing.max_output.map(|tokens| tokens.to_string())),
        shown(
            listing
                .takes_images
                .map(|takes| if takes { "yes" } else { "no" }.into()),
        ),
        shown(Some(levels.join(","))),
        shown(tier.map(|tier| format!("{}{rise}", tier.input))),
        shown(tier.map(|tier| format!("{}{rise}", tier.output))),
        shown(
            presets::named(listing.provider)
                .ok()
                .map(|preset| preset.key_variable.into()),
        ),
    ]
}
