//! A unified diff, coloured.

use maud::{Markup, html};

use crate::common::colour::Colour;
use crate::common::text;

/// Its colour on a terminal, and its class on a page.
fn look_of(line: &str) -> Option<(Colour, &'static str)> {
    match line.chars().next()? {
        _ if line.starts_with("diff --git ") => Some((Colour::Bold, "file")),
        '+' => Some((Colour::Green, "added")),
        '-' => Some((Colour::Red, "removed")),
        '@' => Some((Colour::Cyan, "hunk")),
        _ => None,
    }
}

pub fn for_terminal(patch: &str) -> String {
    let paint = |line: &str| match look_of(line) {
        Some((colour, _)) => colour.on(line) + "\n",
        None => format!("{}\n", text::printable(line)),
    };
    patch.lines().map(paint).collect()
}

pub fn for_page(patch: &str) -> Markup {
    html! {
        pre {
            @for line in patch.lines() {
                span class=[look_of(line).map(|(_, class)| class)] { (text::printable(line)) } "\n"
            }
        }
    }
}
