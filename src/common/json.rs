//! JSON lines that JavaScript programs can both read and write safely.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Also escapes U+2028 and U+2029, at which Node's `readline` would split the line, and the C1
/// controls, which a terminal may obey.
pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut plain = Vec::with_capacity(512);
    serde_json::to_writer(&mut plain, value).expect("our types serialise");
    plain.push(b'\n');

    let mut escaped = Vec::new();
    let mut copied = 0;
    for at in memchr::memchr2_iter(0xc2, 0xe2, &plain) {
        let (escape, length) = match plain[at..] {
            [0xc2, control @ 0x80..=0x9f, ..] => (format!("\\u00{control:02x}"), 2),
            [0xe2, 0x80, 0xa8, ..] => ("\\u2028".into(), 3),
            [0xe2, 0x80, 0xa9, ..] => ("\\u2029".into(), 3),
            _ => continue,
        };
        escaped.extend(&plain[copied..at]);
        escaped.extend(escape.as_bytes());
        copied = at + length;
    }
    if copied == 0 {
        return plain;
    }
    escaped.extend(&plain[copied..]);
    escaped
}

/// The text as it stands between the quotes in one of our lines.
pub fn escaped(text: &str) -> String {
    let line = super::text::decode(line(&text));
    line["\"".len()..line.len() - "\"\n".len()].into()
}

/// Parses JSON as JavaScript would: bad UTF-8 and lone surrogates become U+FFFD.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    parse_str(&String::from_utf8_lossy(bytes))
}

pub fn parse_str<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&mend_surrogates(json)))
}

pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::from(json);
    let mut at = 0;
    while let Some(skipped) = json
        .as_bytes()
        .get(at..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += skipped;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// A string field, where anything else reads as empty.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, where anything else reads as empty.
pub fn items(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name that a unit variant has in JSON.
pub fn name(variant: &impl Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

/// The path to the first place where two values differ, and what each has there.
pub fn first_difference(left: &Value, right: &Value) -> Option<(String, String, String)> {
    let under = |step: String, left: &Value, right: &Value| {
        first_difference(left, right).map(|(path, left, right)| (step + &path, left, right))
    };
    match (left, right) {
        _ if left == right => None,
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find_map(|key| under(format!(".{key}"), &left[key], &right[key])),
        (Value::Array(a), Value::Array(b)) => (0..a.len().max(b.len()))
            .find_map(|index| under(format!("[{index}]"), &left[index], &right[index])),
        _ => {
            let shown = |value: &Value| super::text::elide(&value.to_string(), 200).into_owned();
            Some((String::new(), shown(left), shown(right)))
        }
    }
}
