//! Plays one case on real pi 1.11 and on something of ours, and compares all that a user could notice.

use omni_agent::compat::parity::allowed::{self, Scope};
use omni_agent::compat::parity::edits::{Rule, each_text, remove_fields};
use omni_agent::compat::parity::request;
use serde::Deserialize;

use crate::pi::*;
use crate::support::*;

const NEW_LEVEL: &str = "thinking=";
const VARYING: [&str; 3] = ["timestamp", "durationMs", "responseId"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// Laid over a plain set-up, from the home folder. In them, `MODEL` is the scripted model's origin.
    pub files: serde_json::Map<String, Value>,
    /// A shell command that is run next.
    pub prepare: String,
    pub flags: Vec<String>,
    pub variables: std::collections::BTreeMap<String, String>,
    pub model: Option<Value>,
    /// Prompts. One that begins with `/` is done when it is answered, and an empty one waits for a wake.
    /// `thinking=LEVEL` changes that.
    pub steps: Vec<String>,
    /// Texts that pi's side must hold. They keep two sides that fail alike from passing.
    pub shows: Vec<String>,
    /// What a cutover moves it to.
    pub runner: String,
}

pub fn cases(yaml: &str) -> Vec<Case> {
    omni_agent::common::document::parse_yaml(yaml, "cases").unwrap()
}

impl Case {
    pub fn home(&self) -> Home {
        let mut home = pi_home(self.model.clone().unwrap_or(json!({})));
        home.env.push(("PI_COMMAND", real(NEW)));
        home.env.push(("PEERS", peers().display().to_string()));
        let origin = home.model.base_url.trim_end_matches("/v1").to_owned();
        for (name, content) in &self.files {
            let text = content.as_str().map_or(content.to_string(), String::from);
            home.write(
                &format!("../{name}"),
                text.replace("MODEL/", &format!("{origin}/")),
            );
        }
        for (name, value) in self.variables.clone() {
            home.env.push((name.leak(), value));
        }
        home.shell(&format!("MODEL={origin}; {}", self.prepare))
            .success();
        home
    }

    fn steps(&self) -> Vec<String> {
        match &self.steps[..] {
            [] => vec!["one".into(), "two".into()],
            steps => steps.into(),
        }
    }

    /// Over RPC, with every dialog agreed to.
    pub fn play(&self, program: &str) -> Value {
        let home = self.home();
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        let mut pi = rpc(&home, program, &flags);
        for step in self.steps() {
            if let Some(level) = step.strip_prefix(NEW_LEVEL) {
                pi.request(json!({"type": "set_thinking_level", "level": level}));
                continue;
            }
            if !step.is_empty() {
                pi.send(json!({"type": "prompt", "message": step}));
            }
            let is_command = step.starts_with('/');
            agree_until(
                &mut pi,
                if is_command {
                    "response"
                } else {
                    "agent_settled"
                },
            );
        }
        let messages = pi.get("messages");
        assert_eq!(pi.close(), Some(0), "{}", self.name);
        let mut said: Vec<Value> = pi.seen.clone();
        said.retain(|event| name(event).starts_with("extension_"));
        // A spinner turns by the clock, so the number of its frames is left to chance.
        said.retain(|event| !event["title"].as_str().is_some_and(is_spinner_frame));
        for event in &mut said {
            remove_fields(event, &["id"]);
        }
        let mut side = requests_in(&home);
        side["session"] = json!({"said": said, "messages": messages});
        without_places(side, &home)
    }

    /// Under `agentd`, after a cutover.
    fn play_after_cutover(&self) -> Value {
        let mut home = self.home();
        let pi = [vec![real(NEW)], self.flags.clone()].concat();
        let pi = shlex::try_join(pi.iter().map(String::as_str)).unwrap();
        home.env.push(("PI_COMMAND", pi));
        home.shell("agentd start a --runner pi-runner; agent-migrate cutover a")
            .success()
            .stdout(contains(format!("a: now on {}.", self.runner)));
        assert_eq!(home.requests(), [] as [Value; 0], "{}", self.name);
        let mut number = 0;
        for step in &self.steps() {
            if step.starts_with(NEW_LEVEL) {
                home.agentd(&["set", "a", step]).success();
                continue;
            }
            number += 1;
            if !step.is_empty() {
                home.agentd(&["send", "a", step]).success();
            }
            eventually("the turn", || {
                named(&home.trace("a"), "result").len() >= number
            });
        }
        home.agentd(&["replay", "a", "--verify"]).success();
        without_places(requests_in(&home), &home)
    }

    /// A diff, if the shim with the host is not exactly pi.
    pub fn on_host(&self) -> Option<String> {
        let theirs = self.played_by_pi();
        self.judge("shim", self.play(SHIM), theirs, &["session-id"])
    }

    /// Diffs for the shim, and for the runner that a cutover chooses.
    pub fn on_shim_and_after_cutover(&self) -> String {
        let mut theirs = self.played_by_pi();
        let mut ours = self.play(SHIM);
        let mut rows = vec!["session-id"];
        if self.runner == "agent" {
            rows = allowed::rows(Scope::Cutover);
            // The RPC differential covers these.
            ours["session"].take();
            theirs["session"].take();
        }
        let on_shim = self.judge("shim", ours, theirs.clone(), &rows);
        theirs["session"].take();
        let after = self.judge("cutover", self.play_after_cutover(), theirs, &rows);
        on_shim.into_iter().chain(after).collect()
    }

    fn played_by_pi(&self) -> Value {
        let side = self.play(&real(NEW));
        let whole = side.to_string();
        for text in &self.shows {
            assert!(whole.contains(text), "{}: no {text} in {whole}", self.name);
        }
        side
    }

    fn judge(&self, path: &str, ours: Value, theirs: Value, rows: &[&str]) -> Option<String> {
        let mut rules: Vec<Rule> = allowed::rules(Scope::Cutover);
        rules.retain(|(id, _)| rows.contains(id));
        let difference = allowed::judge(ours, theirs, rules).difference?;
        Some(format!(
            "\n{}: {path} (-), pi (+), {difference}\n",
            self.name
        ))
    }
}

fn is_spinner_frame(title: &str) -> bool {
    title.starts_with(|first| ('⠁'..='⣿').contains(&first))
}

pub fn agree_until(pi: &mut Process, awaited: &str) {
    loop {
        let event = pi.next().expect("it ended early");
        let mut answer = json!({"type": "extension_ui_response", "id": event["id"]});
        match event["method"].as_str() {
            _ if event["type"] == awaited => return,
            Some("confirm") => answer["confirmed"] = json!(true),
            Some("select") => answer["value"] = event["options"][0].clone(),
            Some("input" | "editor") => answer["value"] = json!("typed"),
            _ => continue,
        }
        pi.send(answer);
    }
}

fn requests_in(home: &Home) -> Value {
    let whole = |sent: &Value| request::whole(sent["url"].as_str().unwrap(), sent);
    let requests: Vec<Value> = home.requests().iter().map(whole).collect();
    json!({"requests": requests, "session": null})
}

fn without_places(mut side: Value, home: &Home) -> Value {
    remove_fields(&mut side, &VARYING);
    let origin = home.model.base_url.trim_end_matches("/v1");
    each_text(&mut side, |text| {
        let text = text.replace(home.root.to_str().unwrap(), "<home>");
        let untimed = text
            .split('\n')
            .filter(|line| !line.starts_with("Wall time "));
        Some(
            untimed
                .collect::<Vec<_>>()
                .join("\n")
                .replace(origin, "<model>"),
        )
    });
    side
}

/// Two at a time, as each mostly waits for Node.
pub fn assert_all_same(cases: &[Case], diff: fn(&Case) -> String) {
    let differences: String = std::thread::scope(|scope| {
        let halves = cases.chunks(cases.len().div_ceil(2));
        let check = |half: &[Case]| half.iter().map(diff).collect::<String>();
        let running: Vec<_> = halves
            .map(|half| scope.spawn(move || check(half)))
            .collect();
        running.into_iter().map(|one| one.join().unwrap()).collect()
    });
    assert!(differences.is_empty(), "{differences}");
}
