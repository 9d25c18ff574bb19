//! What a tool returns, and the limits on it.

use std::io;
use std::path::Path;

use nix::errno::Errno;
use serde_json::Value;

use crate::trace::content::Image;

pub const MAX_LINES: usize = 2000;
pub const MAX_BYTES: usize = 50 << 10;
pub const ABORTED: &str = "Operation aborted";

/// An error is the text that the model reads.
pub type ToolOutcome = Result<Output, String>;

#[derive(Default)]
pub struct Output {
    pub text: String,
    pub images: Vec<Image>,
    pub details: Option<Value>,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

pub fn size(bytes: usize) -> String {
    const KB: usize = 1 << 10;
    const MB: usize = 1 << 20;
    match bytes {
        ..KB => format!("{bytes}B"),
        KB..MB => format!("{:.1}KB", bytes as f64 / KB as f64),
        MB.. => format!("{:.1}MB", bytes as f64 / MB as f64),
    }
}

/// As many of the first lines as fit, then the notices in brackets.
pub fn listing(lines: &[String], before: Option<String>, after: Option<&str>) -> Output {
    let mut total = 0;
    let fitting = lines.iter().take_while(|line| {
        total += line.len() + 1;
        total <= MAX_BYTES + 1
    });
    let shown = &lines[..fitting.count()];
    let full = (shown.len() < lines.len()).then(|| format!("{} limit reached", size(MAX_BYTES)));
    let notices: Vec<&str> = [before.as_deref(), full.as_deref(), after]
        .into_iter()
        .flatten()
        .collect();
    let text = shown.join("\n");
    if notices.is_empty() {
        text.into()
    } else {
        format!("{text}\n\n[{}]", notices.join(". ")).into()
    }
}

pub fn error_code(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(
        || error.to_string(),
        |code| format!("{:?}", Errno::from_raw(code)),
    )
}

/// A file error in Node's wording, which models know well.
pub fn file_error(error: &io::Error, operation: &str, path: &Path) -> String {
    let cause = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EISDIR) => "illegal operation on a directory".into(),
        Some(Errno::EEXIST) => "file already exists".into(),
        Some(errno) => errno.desc().to_lowercase(),
        None => return format!("{error}, {operation} '{}'", path.display()),
    };
    format!(
        "{}: {cause}, {operation} '{}'",
        error_code(error),
        path.display()
    )
}

/// Refuses a FIFO or a device, where a read or a write might never return.
pub fn ensure_ordinary(path: &Path) -> Result<(), String> {
    match path.metadata() {
        Ok(found) if !found.is_file() && !found.is_dir() => {
            Err(format!("Not a regular file: {}", path.display()))
        }
        _ => Ok(()),
    }
}
