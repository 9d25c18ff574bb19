//! `agentd top`: the fleet, drawn again whenever a file of an agent changes.

use std::collections::HashMap;
use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, EventStream, KeyCode, KeyModifiers};
use crossterm::{cursor, execute, queue, style, terminal};
use futures_util::StreamExt;

use super::views::fleet::{self, Member};
use crate::agentd::store::folder::Folder;
use crate::common::files;
use crate::sys::signals::{Signal, Signals};
use crate::sys::watch::Watch;

/// A busy fleet is drawn no more often than this.
const FRAME: Duration = Duration::from_millis(200);
/// The summary and the header stay in view.
const FIXED_ROWS: usize = 2;

/// Gives the terminal back as it was.
struct Screen;

impl Screen {
    fn take() -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    fn draw(&self, members: &[&Member], first: usize) -> Result<()> {
        let (columns, height) = terminal::size()?;
        let mut rows = fleet::rows(members, columns.into());
        rows.drain(FIXED_ROWS..FIXED_ROWS + first);
        let mut frame = Vec::new();
        for place in 0..height {
            let row = rows.get(usize::from(place)).map_or("", String::as_str);
            let clear = terminal::Clear(terminal::ClearType::CurrentLine);
            queue!(frame, cursor::MoveTo(0, place), clear, style::Print(row))?;
        }
        stdout().write_all(&frame)?;
        Ok(stdout().flush()?)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(
            stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}

#[derive(Default)]
struct Fleet {
    members: HashMap<String, Member>,
    watch: Option<Watch>,
    /// An agent's folder is there before its `agent.md`.
    watched: Vec<String>,
}

impl Fleet {
    fn watch_folders(&mut self) -> Result<()> {
        let agents = files::state_dir()?.join("agents");
        files::create_private_dir(&agents)?;
        loop {
            let names = crate::agentd::store::folder::names_in(&agents);
            if self.watch.is_some() && names == self.watched {
                return Ok(());
            }
            let mut folders: Vec<_> = names.iter().map(|name| agents.join(name)).collect();
            folders.push(agents.clone());
            self.watch = match Watch::new(folders.iter().map(|path| &**path)) {
                // One has just been removed.
                Err(_) if folders.iter().any(|path| path.symlink_metadata().is_err()) => None,
                watch => Some(watch?),
            };
            self.watched = names;
        }
    }

    fn refresh(&mut self) -> Result<Vec<&Member>> {
        let mut before = std::mem::take(&mut self.members);
        for folder in Folder::all()? {
            let member = Member::refreshed(before.remove(&folder.name), &folder);
            self.members.insert(folder.name, member);
        }
        let mut members: Vec<&Member> = self.members.values().collect();
        members.sort_by_key(|member| &member.status.name);
        Ok(members)
    }

    async fn changed(&self) -> Result<()> {
        if let Some(watch) = &self.watch {
            watch.changed().await?;
        }
        tokio::time::sleep(FRAME).await;
        Ok(())
    }
}

pub async fn main() -> Result<()> {
    let mut fleet = Fleet::default();
    if !stdout().is_terminal() {
        let rows = fleet::rows(&fleet.refresh()?, usize::MAX);
        return Ok(writeln!(stdout(), "{}", rows.join("\n"))?);
    }
    let signals = Signals::catch(&[Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT])?;
    let screen = Screen::take()?;
    let mut keys = EventStream::new();
    let mut first: usize = 0;
    loop {
        fleet.watch_folders()?;
        let members = fleet.refresh()?;
        let room = usize::from(terminal::size()?.1).saturating_sub(FIXED_ROWS);
        first = first.min(members.len().saturating_sub(room));
        screen.draw(&members, first)?;
        let event = tokio::select! {
            _ = signals.next() => None,
            event = keys.next() => event.transpose()?,
            changed = fleet.changed() => {
                changed?;
                continue;
            }
        };
        match event {
            None => return Ok(()),
            Some(Event::Key(key)) => match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                KeyCode::Down => first += 1,
                KeyCode::Up => first = first.saturating_sub(1),
                KeyCode::PageDown => first += room,
                KeyCode::PageUp => first = first.saturating_sub(room),
                _ => {}
            },
            Some(_) => {}
        }
    }
}
