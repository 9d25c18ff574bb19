//! What the black-box tests share: a scratch home, a scripted model, and child processes.
#![allow(dead_code, reason = "each test binary uses a part")]

mod editor;
mod faults;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use assert_cmd::assert::Assert;
pub use editor::Editor;
pub use faults::*;
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use omni_agent::mock::MockModel;
use omni_agent::mock::received::Received;
pub use predicates::prelude::*;
pub use predicates::str::contains;
pub use serde_json::{Value, json};

/// Only a test that fails ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const PROVIDERS: [&str; 3] = ["openai-compatible", "anthropic", "openai"];
/// One red pixel.
pub const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_agent")).with_file_name(name)
}

pub fn peers() -> PathBuf {
    std::env::var("PEERS")
        .expect("scripts/test installs the peers, and sets PEERS")
        .into()
}

pub fn call(name: &str, args: Value) -> Value {
    json!({"calls": [{"name": name, "args": args}]})
}

pub fn bash(command: &str) -> Value {
    call("bash", json!({"command": command}))
}

/// A command that runs until the test makes the file `go`.
pub const GATED: &str = "touch started; until [ -e go ]; do sleep 0.01; done; echo through";

/// Waits for something that has no event to wait on.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn kill(pid: u64, signal: Signal) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid as i32), signal);
}

/// A figure from a process's status, such as `VmHWM`.
pub fn memory_kb(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

pub fn name(event: &Value) -> &str {
    event["custom_type"]
        .as_str()
        .or(event["type"].as_str())
        .unwrap_or_default()
}

pub fn names(events: &[Value]) -> String {
    events.iter().map(name).collect::<Vec<_>>().join(" ")
}

pub fn named<'a>(events: &'a [Value], wanted: &str) -> Vec<&'a Value> {
    events
        .iter()
        .filter(|event| name(event) == wanted)
        .collect()
}

/// One field of each event of that name.
pub fn column(events: &[Value], wanted: &str, field: &str) -> Value {
    named(events, wanted)
        .iter()
        .map(|event| {
            event
                .get("data")
                .filter(|_| event["type"] == "custom")
                .unwrap_or(event)[field]
                .clone()
        })
        .collect()
}

pub fn lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

/// The `sh` blocks of a page, as one script.
pub fn commands_in(page: &str) -> String {
    page.split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect()
}

pub fn texts(received: &Received) -> Vec<&str> {
    received
        .messages
        .iter()
        .map(|said| said.text.as_str())
        .collect()
}

pub trait Printed {
    fn text(&self) -> String;

    fn events(&self) -> Vec<Value> {
        lines(&self.text())
    }
}

impl Printed for Assert {
    fn text(&self) -> String {
        String::from_utf8(self.get_output().stdout.clone()).unwrap()
    }
}

/// A home folder with a scripted model. On drop, every trace in it must pass `replay --verify`.
pub struct Home {
    pub model: MockModel,
    pub root: PathBuf,
    pub work: PathBuf,
    pub env: Vec<(&'static str, String)>,
    /// A folder to put early on PATH.
    pub tools: Option<PathBuf>,
    _folder: tempfile::TempDir,
}

impl Home {
    pub fn new(script: Value) -> Self {
        Self::with_script(&std::env::temp_dir(), |_| script)
    }

    pub fn inside(parent: &str, script: Value) -> Self {
        Self::with_script(parent.as_ref(), |_| script)
    }

    /// Its model is down while the file `down` exists.
    pub fn with_outages(mut script: Value) -> Self {
        Self::with_script(&std::env::temp_dir(), |work| {
            script["down_while"] = json!(work.join("down"));
            script
        })
    }

    fn with_script(parent: &Path, script: impl FnOnce(&Path) -> Value) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        let root = folder.path().canonicalize().unwrap();
        let work = root.join("work");
        std::fs::create_dir(&work).unwrap();
        let model = MockModel::start(&program("agentd"), &script(&work), &[]).unwrap();
        let env = vec![
            ("AGENT_BASE_URL", model.base_url.clone()),
            ("AGENT_MODEL", "m1".into()),
        ];
        Self {
            model,
            root,
            work,
            env,
            tools: None,
            _folder: folder,
        }
    }

    pub fn replying(replies: Value) -> Self {
        Self::new(json!({"replies": replies}))
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> Self {
        self.env.push((variable, value.into()));
        self
    }

    pub fn command(&self, name: impl AsRef<Path>, args: &[&str]) -> Command {
        let path = self
            .tools
            .iter()
            .map(|tools| format!("{}:", tools.display()))
            .collect::<String>()
            + &std::env::var("PATH").unwrap();
        // Under `nohup`, a child would inherit an ignored SIGHUP.
        let mut command = Command::new("env");
        command.arg("--default-signal").arg(name.as_ref());
        command.args(args).current_dir(&self.work).env_clear();
        // tmux would take the user's own, and some shells end at a Ctrl-C.
        command.env("SHELL", "/bin/bash");
        command.env("TMPDIR", &self.root).envs(self.env.clone());
        command.env(
            "PATH",
            format!("{}:{path}", program("agent").parent().unwrap().display()),
        );
        command
            .env("HOME", &self.root)
            .env("AGENTD_STATE_DIR", self.root.join("state"));
        command
    }

    pub fn pipe(&self, name: &str, args: &[&str], input: impl Into<Vec<u8>>) -> Assert {
        assert_cmd::Command::from(self.command(name, args))
            .write_stdin(input)
            .timeout(PATIENCE)
            .assert()
    }

    pub fn agent(&self, args: &[&str]) -> Assert {
        self.pipe("agent", args, "")
    }

    pub fn agentd(&self, args: &[&str]) -> Assert {
        self.pipe("agentd", args, "")
    }

    pub fn shell(&self, script: &str) -> Assert {
        self.pipe("bash", &["-euc", script], "")
    }

    /// The events of a session in stdin mode.
    pub fn converse(&self, args: &[&str], prompts: &[&str]) -> Vec<Value> {
        self.pipe("agent", args, prompts.join("\0"))
            .success()
            .events()
    }

    /// `agent` in stdin mode, ready for signals.
    pub fn session(&self, args: &[&str]) -> Process {
        let mut agent = Process::spawn(self.command("agent", args));
        agent.until("session_start");
        agent
    }

    pub fn status(&self, id: &str) -> Value {
        self.agentd(&["status", id, "--json"]).success().events()[0][0].clone()
    }

    pub fn trace(&self, id: &str) -> Vec<Value> {
        self.agentd(&["logs", id, "--json"]).success().events()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.work.join(path)).unwrap()).into()
    }

    pub fn await_file(&self, path: &str) {
        eventually(path, || self.work.join(path).exists());
    }

    pub fn received(&self) -> Vec<Received> {
        self.model.received().unwrap()
    }

    pub fn last_received(&self) -> Received {
        self.model.last_received().unwrap().unwrap()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.model.requests().unwrap()
    }

    /// The command lines of the live processes that this home started.
    pub fn processes(&self) -> Vec<String> {
        let mark = format!("HOME={}\0", self.root.display());
        let read = |process: &Path, file| {
            std::fs::read(process.join(file))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let processes = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let ours = processes.filter(|process| {
            read(process, "environ").is_ok_and(|environ| environ.contains(&mark))
        });
        ours.filter_map(|process| read(&process, "cmdline").ok())
            .map(|line| line.replace('\0', " "))
            .collect()
    }

    #[track_caller]
    pub fn await_end_of(&self, command: &str) {
        eventually(&format!("the end of {command:?}"), || {
            !self.processes().iter().any(|line| line.contains(command))
        });
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        for agent in self
            .root
            .join("state/agents")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            self.agentd(&["stop", "--now", agent.file_name().to_str().unwrap()])
                .get_output();
        }
        if !std::thread::panicking() {
            let files = ignore::WalkBuilder::new(&self.root)
                .standard_filters(false)
                .build()
                .flatten();
            for trace in files.filter(|file| file.file_name() == "events.jsonl") {
                self.verify(trace.path());
            }
        }
    }
}

impl Home {
    /// Checks that `replay --verify` passes every turn that `agent` made, and skips only the rest.
    fn verify(&self, trace: &Path) {
        let mut is_own = false;
        let mut own_turns = 0;
        let mut other_turns = 0;
        let text = std::fs::read_to_string(trace).unwrap();
        for event in text.lines().filter_map(|line| line.parse::<Value>().ok()) {
            match name(&event) {
                "session_start" => is_own = event["data"]["runner"] == "agent",
                "agent_start" if is_own => own_turns += 1,
                "agent_start" => other_turns += 1,
                _ => {}
            }
        }
        let verified = self.agentd(&["replay", "--verify", trace.to_str().unwrap()]);
        if own_turns == 0 && other_turns > 0 {
            verified.failure().stderr(contains("nothing was verified"));
        } else {
            verified
                .success()
                .stdout(contains(format!("verified {own_turns} turn")))
                .stdout(contains(format!("skipped {other_turns} by")));
        }
    }
}

/// A child whose stdout is read line by line.
pub struct Process {
    pub child: Child,
    pub stdin: Option<ChildStdin>,
    pub seen: Vec<Value>,
    lines: Receiver<String>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            stdin: child.stdin.take(),
            child,
            seen: Vec::new(),
            lines,
        }
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin
            .as_mut()
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    pub fn prompt(&mut self, prompt: &str) {
        self.write(format!("{prompt}\0"));
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.child.id().into(), signal);
    }

    /// `None` when stdout has closed.
    #[track_caller]
    pub fn line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("silence after: {}", names(&self.seen)),
            line => line.ok(),
        }
    }

    #[track_caller]
    pub fn next(&mut self) -> Option<Value> {
        let event = lines(&self.line()?).remove(0);
        self.seen.push(event.clone());
        Some(event)
    }

    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> Value {
        loop {
            match self.next() {
                Some(event) if name(&event) == wanted => return event,
                Some(_) => {}
                None => panic!("no {wanted} after: {}", names(&self.seen)),
            }
        }
    }

    /// Sends a prompt, and returns its result.
    #[track_caller]
    pub fn ask(&mut self, prompt: &str) -> Value {
        self.prompt(prompt);
        self.until("result")
    }

    /// Reads to the end, with stdin left as it is. `None` means death by a signal.
    #[track_caller]
    pub fn exit_status(&mut self) -> Option<i32> {
        while self.next().is_some() {}
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub fn close(&mut self) -> Option<i32> {
        self.stdin = None;
        self.exit_status()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
