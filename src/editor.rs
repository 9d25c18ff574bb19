//! The line editor of `agent` on a terminal, and of `agentd attach`.

use std::io::IsTerminal;
use std::sync::mpsc;

use anyhow::{Context, Result};
use nix::sys::termios::{self, SetArg, Termios};
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;
use rustyline::{Cmd, DefaultEditor, ExternalPrinter, KeyCode, KeyEvent, Modifiers};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

const PROMPT: &str = "> ";
pub const HISTORY_LENGTH: usize = 500;
const END_OF_PASTE_MODE: &str = "\x1b[?2004l";

pub enum Typed {
    /// A paste is one line, however many it has.
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D.
    End,
}

/// It reads on a thread of its own, and only when asked. Otherwise the terminal's keys send signals.
pub struct Editor {
    ask: mpsc::Sender<()>,
    typed: UnboundedReceiver<rustyline::Result<String>>,
    is_reading: bool,
    before: Termios,
}

/// Prints whole lines above the one that is being edited.
pub type Above = Box<dyn ExternalPrinter>;

impl Editor {
    /// `history` has the oldest first.
    pub fn open(history: Vec<String>) -> Result<Self> {
        Self::start(configured(history)?)
    }

    pub fn with_output_above(history: Vec<String>) -> Result<(Self, Above)> {
        let mut editor = configured(history)?;
        let above = editor
            .create_external_printer()
            .context("this terminal cannot edit a line")?;
        Ok((Self::start(editor)?, Box::new(above)))
    }

    fn start(mut editor: DefaultEditor) -> Result<Self> {
        let before = termios::tcgetattr(std::io::stdin())?;
        let (ask, asked) = mpsc::channel();
        let (send, typed) = unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            while asked.recv().is_ok() && send.send(editor.readline(PROMPT)).is_ok() {}
        })?;
        Ok(Self {
            ask,
            typed,
            is_reading: false,
            before,
        })
    }

    /// Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Typed> {
        if !std::mem::replace(&mut self.is_reading, true) {
            self.ask.send(())?;
        }
        let typed = self
            .typed
            .recv()
            .await
            .context("the line editor has ended")?;
        self.is_reading = false;
        match typed {
            Ok(line) => Ok(Typed::Line(line)),
            Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(error).context("cannot read from the terminal"),
        }
    }

    /// Whether the terminal itself collected the line, and so may have cut it.
    pub fn is_plain() -> bool {
        crate::common::files::env("TERM")
            .is_some_and(|name| ["dumb", "emacs", "cons25"].contains(&&*name))
    }
}

fn configured(history: Vec<String>) -> Result<DefaultEditor> {
    let config = Config::builder()
        // The prompt must not land in a pipe that takes the answers.
        .behavior(Behavior::PreferTerm)
        .auto_add_history(true)
        .max_history_size(HISTORY_LENGTH)?
        .build();
    let mut editor = DefaultEditor::with_config(config)?;
    editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
    for line in history {
        editor.add_history_entry(line)?;
    }
    Ok(editor)
}

impl Drop for Editor {
    /// A signal may end the program in mid-line, where the thread cannot clean up.
    fn drop(&mut self) {
        if self.is_reading {
            let _ = termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &self.before);
            if std::io::stderr().is_terminal() {
                let ending = format!("{END_OF_PASTE_MODE}\n");
                let _ = nix::unistd::write(std::io::stderr(), ending.as_bytes());
            }
        }
    }
}
