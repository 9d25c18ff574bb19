//! The steering and follow-up queues. As in pi, they outlast an abort.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::output::Output;
use crate::common::json::{items, string};
use crate::compat::pi::message;
use crate::driver::frameable;
use crate::tools::images::{self, Fitted};
use crate::trace::Block;
use crate::trace::content::{Image, parse_prompt};

#[derive(Clone, Copy)]
pub enum Lane {
    Steering,
    FollowUp,
}

/// A user's message, as pi shows it and as the agent takes it.
pub struct Prompt {
    pub message: Value,
    pub frame: String,
}

impl Prompt {
    pub fn read(command: &Value, expand: impl FnOnce(&str) -> Option<String>) -> Result<Self> {
        let text = command["message"]
            .as_str()
            .context("message must be a string")?;
        let image = |image: &Value| {
            let given = Image {
                media_type: string(&image["mimeType"]).into(),
                data: string(&image["data"])
                    .split_whitespace()
                    .collect::<String>()
                    .into(),
            };
            match parse_prompt(&given.markdown()).as_slice() {
                [Block::Image(image)] => Ok(image.clone()),
                _ => Err(anyhow::anyhow!(
                    "an image must be a PNG, JPEG, GIF or WebP in base64"
                )),
            }
        };
        Self::new(
            &expand(text).unwrap_or_else(|| text.into()),
            items(&command["images"])
                .map(image)
                .collect::<Result<_>>()?,
        )
    }

    pub fn new(text: &str, mut images: Vec<Image>) -> Result<Self> {
        // Here, so that the session has what the model gets.
        let mut text = text.to_owned();
        for image in &mut images {
            let bytes = BASE64_STANDARD.decode(&*image.data).unwrap_or_default();
            if let Ok(Fitted {
                image: smaller,
                note: Some(note),
            }) = images::fit(&bytes)
            {
                *image = smaller;
                text.extend(["\n\n", &note]);
            }
        }
        let markdown: String = images
            .iter()
            .map(|image| format!("\n{}", image.markdown()))
            .collect();
        let frame = frameable(format!("{text}{markdown}"))?;
        let mut blocks = parse_prompt(&frame[..frame.len() - markdown.len()]);
        blocks.extend(images.into_iter().map(Block::Image));
        Ok(Self {
            message: message::user(&blocks),
            frame,
        })
    }
}

#[derive(Default)]
pub struct Queues([VecDeque<Prompt>; 2]);

impl Queues {
    pub fn count(&self) -> usize {
        self.0.iter().map(VecDeque::len).sum()
    }

    pub fn waiting(&self, lane: Lane) -> usize {
        self.0[lane as usize].len()
    }

    fn texts(&self) -> Value {
        let [steering, follow_up] = self.0.each_ref().map(|lane| {
            lane.iter()
                .map(|prompt| string(&prompt.message["content"][0]["text"]))
                .collect::<Vec<_>>()
        });
        json!({"steering": steering, "followUp": follow_up})
    }

    fn announce(&self, out: &Output) {
        let texts = self.texts();
        out.event(json!({"type": "queue_update", "steering": texts["steering"], "followUp": texts["followUp"]}));
    }

    pub fn push(&mut self, lane: Lane, prompt: Prompt, out: &Output) {
        self.0[lane as usize].push_back(prompt);
        self.announce(out);
    }

    pub fn pop(&mut self, lane: Lane, out: &Output) -> Option<Prompt> {
        let prompt = self.0[lane as usize].pop_front()?;
        self.announce(out);
        Some(prompt)
    }

    /// Returns what was in them.
    pub fn clear(&mut self, out: &Output) -> Value {
        let cleared = std::mem::take(self).texts();
        self.announce(out);
        cleared
    }
}
