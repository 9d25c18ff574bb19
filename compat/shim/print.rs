//! `--print`, `--mode json` and `--list-models`: the shim answers, and exits.

use std::io::Write;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::{Leaving, Shim};
use crate::common::json::{items, string};
use crate::common::{files, text};
use crate::compat::pi::context::Context;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{message, needs};
use crate::compat::usage;
use crate::piped;
use crate::sys::signals::Signals;
use crate::sys::stdio::note;
use crate::tools::images;
use crate::trace::Block;
use crate::trace::content::Image;

const COLUMNS: [&str; 6] = [
    "provider", "model", "context", "max-out", "thinking", "images",
];

pub fn list_models(setup: &Setup, search: Option<&str>) -> Result<u8> {
    needs::ensure_none(setup)?;
    let mut models = Registry::load(setup)?.available(setup);
    let search = search.unwrap_or_default().to_lowercase();
    models.retain(|model| {
        let name = model.reference().to_lowercase();
        search.split_whitespace().all(|word| name.contains(word))
    });
    models.sort_by_key(|model| (model.provider.to_lowercase(), model.id.to_lowercase()));
    let yes_or_no = |holds| if holds { "yes" } else { "no" }.to_owned();
    let rows = models.iter().map(|model| {
        [
            model.provider.clone(),
            model.id.clone(),
            in_short(model.context_window),
            in_short(model.max_tokens),
            yes_or_no(model.reasoning),
            yes_or_no(items(&model.input).any(|kind| kind == "image")),
        ]
    });
    let listing = match models.is_empty() {
        false => text::table(&COLUMNS, rows),
        true if search.is_empty() => "No models available.".into(),
        true => format!("No models matching \"{search}\""),
    };
    writeln!(std::io::stdout(), "{listing}")?;
    Ok(0)
}

/// Such as `128K` or `1.5M`.
fn in_short(tokens: u64) -> String {
    let (unit, suffix) = match tokens {
        ..1000 => (1, ""),
        1000..1_000_000 => (1000, "K"),
        _ => (1_000_000, "M"),
    };
    let decimals = usize::from(!tokens.is_multiple_of(unit));
    format!("{:.decimals$}{suffix}", tokens as f64 / unit as f64)
}

/// As in pi, piped input and the files go before the first message.
async fn prompts(setup: &Setup) -> Result<Vec<Value>> {
    let (files, mut messages): (Vec<&String>, Vec<&String>) = setup
        .flags
        .messages
        .iter()
        .partition(|word| word.starts_with('@'));
    let mut first = piped::read_unless_terminal(usage::SHIM)
        .await?
        .trim()
        .to_owned();
    let mut attached = Vec::new();
    for word in files {
        let path = setup.cwd.join(files::expand_home(&word[1..]));
        let bytes = std::fs::read(&path).with_context(|| path.display().to_string())?;
        let content = if Image::sniff(&bytes).is_some() {
            let fitted = images::fit(&bytes).with_context(|| path.display().to_string())?;
            attached.extend(message::block(&Block::Image(fitted.image)));
            fitted.note.unwrap_or_default()
        } else {
            format!("\n{}\n", text::decode(bytes).trim_start_matches('\u{feff}'))
        };
        first += &format!("<file name=\"{}\">{content}</file>\n", path.display());
    }
    if !messages.is_empty() {
        first += messages.remove(0);
    }
    let opening = (!first.is_empty()).then(|| json!({"message": first, "images": attached}));
    let later = messages.into_iter().map(|text| json!({"message": text}));
    Ok(opening.into_iter().chain(later).collect())
}

impl Shim {
    pub(super) async fn print(&mut self, signals: &Signals) -> Result<()> {
        self.out.event(&self.session.header);
        let prompts = tokio::select! {
            prompts = prompts(&self.setup) => prompts?,
            signal = signals.next() => {
                self.leave_at_once(128 + signal as u8);
                return Ok(());
            }
        };
        for command in prompts {
            let prompt = self.read_prompt(&command)?;
            self.begin_run(prompt).await?;
            self.leaving = Some(Leaving::AfterTheTurn);
            self.serve(None, signals).await?;
            if self.leaving != Some(Leaving::AfterTheTurn) {
                return Ok(());
            }
        }
        if !self.out.has_pi_events {
            self.print_answer();
        }
        Ok(())
    }

    fn print_answer(&mut self) {
        let last = Context::of(&self.session).messages().next_back();
        let Some(reply) = last.filter(|message| message["role"] == "assistant") else {
            return;
        };
        let problem = match string(&reply["stopReason"]) {
            "error" | "aborted" => Some(string(&reply["errorMessage"])),
            stop => {
                for part in items(&reply["content"]).filter(|part| part["type"] == "text") {
                    self.out.line(string(&part["text"]).as_bytes());
                }
                (stop == "length").then_some("the reply was cut at the model's output limit")
            }
        };
        if let Some(problem) = problem {
            note(problem);
            self.leaving = Some(Leaving::AtOnce(1));
        }
    }
}
