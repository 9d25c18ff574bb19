//! What every `main` does: run on one thread, and turn an error into a message and an exit status.

use std::fmt;
use std::io;

use anyhow::Result;

use crate::sys::signals;
use crate::sys::stdio::note;

/// An error in the usage or the configuration, for which the exit status is 2.
#[derive(Debug)]
struct Misuse(anyhow::Error);

impl fmt::Display for Misuse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

impl std::error::Error for Misuse {}

pub fn misuse(error: anyhow::Error) -> anyhow::Error {
    Misuse(error).into()
}

pub fn is_misuse(error: &anyhow::Error) -> bool {
    error.is::<Misuse>()
}

pub fn run(name: &str, main: impl Future<Output = Result<u8>> + 'static) -> ! {
    let run = || {
        signals::survive_file_size_limit()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build_local(Default::default())?;
        // As a task, it takes turns with the others without a system call in between.
        let status = runtime.block_on(runtime.spawn_local(main))?;
        // A cancelled search or name look-up must not hold up the exit.
        runtime.shutdown_background();
        status
    };
    std::process::exit(match run() {
        Ok(status) => status.into(),
        // The reader has had enough, as `head` has.
        Err(error)
            if error.chain().len() == 1
                && error
                    .downcast_ref::<io::Error>()
                    .is_some_and(is_broken_pipe) =>
        {
            0
        }
        Err(error) => {
            note(format_args!("{name}: {error:#}"));
            if is_misuse(&error) { 2 } else { 1 }
        }
    })
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

pub fn print_completions<C: clap::CommandFactory>(shell: clap_complete::Shell) -> Result<u8> {
    let mut command = C::command();
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    io::Write::write_all(&mut io::stdout(), &script)?;
    Ok(0)
}

/// Tells a mistyped option from text that happens to begin with a dash, as a list does.
pub fn is_flag(word: &str) -> bool {
    word.starts_with('-')
        && word
            .trim_start_matches('-')
            .starts_with(char::is_alphabetic)
        && !word.contains(char::is_whitespace)
}

/// Reads a flag such as `90`, `1.5` or `10m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => std::time::Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.trim().parse::<jiff::Span>().ok().and_then(|span| {
            let days = jiff::SpanRelativeTo::days_are_24_hours();
            span.to_duration(days).ok()?.try_into().ok()
        }),
    };
    let within_reason = |duration: &std::time::Duration| duration.as_secs() < 1 << 32;
    parsed
        .filter(within_reason)
        .ok_or_else(|| format!("{text:?} is not a time such as 90, 1.5s or 10m"))
}
