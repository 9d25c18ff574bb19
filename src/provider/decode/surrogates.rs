//! A server that counts in UTF-16 may cut a character such as an emoji in two, and send each half in
//! its own event. Neither half is text by itself, so the first is moved to where the second is.

use std::borrow::Cow;

const ESCAPE_BYTES: usize = r"\ud83d".len();

#[derive(Default)]
pub struct SplitPair {
    /// The escape that ended a string in an earlier event.
    first_half: Option<String>,
}

impl SplitPair {
    pub fn join<'a>(&mut self, event: &'a str) -> Cow<'a, str> {
        let may_be_half = |at: usize| matches!(event.as_bytes()[at..], [_, b'u', b'd' | b'D', ..]);
        if !memchr::memchr_iter(b'\\', event.as_bytes()).any(may_be_half) {
            return event.into();
        }
        let earlier_half = self.first_half.take();
        let mut joined = String::new();
        let mut rest = event;
        while let Some(at) = rest.find('\\') {
            joined.push_str(&rest[..at]);
            rest = &rest[at..];
            let escape = rest.get(..ESCAPE_BYTES).unwrap_or_default();
            let unit = escape
                .strip_prefix(r"\u")
                .and_then(|hex| u16::from_str_radix(hex, 16).ok());
            let length = match unit {
                Some(0xd800..=0xdbff) if rest[ESCAPE_BYTES..].starts_with('"') => {
                    self.first_half = Some(escape.into());
                    rest = &rest[ESCAPE_BYTES..];
                    continue;
                }
                Some(0xdc00..=0xdfff) if joined.ends_with('"') => {
                    joined.extend(earlier_half.as_deref());
                    ESCAPE_BYTES
                }
                // The backslash and what it escapes, which may be another backslash.
                _ => rest.ceil_char_boundary(2),
            };
            joined.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        (joined + rest).into()
    }
}
