//! Colour for terminals.

use std::io::IsTerminal;

use super::{files, text};

/// Each is its number in ANSI's escape sequences.
#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Colour {
    /// The words made harmless, and coloured if `stream` is a terminal whose user wants that.
    pub fn paint(self, words: &str, stream: &impl IsTerminal) -> String {
        let words = text::printable(words);
        if files::env("NO_COLOR").is_none() && stream.is_terminal() {
            format!("\x1b[{}m{words}\x1b[0m", self as u8)
        } else {
            words.into()
        }
    }

    /// [`Colour::paint`] for stdout.
    pub fn on(self, words: &str) -> String {
        self.paint(words, &std::io::stdout())
    }
}
