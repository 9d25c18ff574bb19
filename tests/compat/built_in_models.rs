//! pi's own models: the shim makes the requests that pi makes, or says that it needs the host.

use omni_agent::compat::parity::allowed::{self, Scope};
use omni_agent::compat::parity::edits::each_text;
use omni_agent::compat::parity::request;
use omni_agent::compat::pi::providers::{self, Reach};

use crate::pi::*;
use crate::support::*;

const LEVELS: [&str; 4] = ["high", "off", "low", "medium"];

struct Side {
    home: Home,
    pi: Process,
}

impl Side {
    fn start(program: &str) -> Self {
        let home = pi_home(json!({"default": {"thinking": "hm", "text": "Yes."}}))
            .with("CLOUDFLARE_ACCOUNT_ID", "account")
            .with("CLOUDFLARE_GATEWAY_ID", "gateway");
        let moved =
            json!({"baseUrl": home.model.base_url.trim_end_matches("/v1"), "apiKey": "dummy"});
        // A ChatGPT login has a set-up of its own.
        let names =
            providers::all().filter(|one| one.reach == Reach::Same && one.name != "openai-codex");
        let moved: Value = names.map(|one| (one.name, moved.clone())).collect();
        home.write(
            "../.pi/agent/models.json",
            json!({"providers": moved}).to_string(),
        );
        let pi = rpc(
            &home,
            program,
            &["--model", "anthropic/claude-opus-5-5", "--no-session"],
        );
        Self { home, pi }
    }

    /// The second request of a conversation, or else why the model was refused.
    fn converse(&mut self, model: &Value, level: &str) -> Result<Value, Value> {
        self.pi.seen.clear();
        self.pi.request(json!({"type": "new_session"}));
        let change =
            json!({"type": "set_model", "provider": model["provider"], "modelId": model["id"]});
        let response = self.pi.request(change);
        if response["success"] != true {
            return Err(response);
        }
        self.pi
            .request(json!({"type": "set_thinking_level", "level": level}));
        for prompt in ["one", "two"] {
            self.pi.run(prompt);
            self.pi.until("agent_settled");
        }
        let sent = self.home.model.last_request().unwrap().unwrap();
        assert_eq!(sent["body"]["model"], model["id"]);
        let mut side = json!({
            "requests": [request::whole(sent["url"].as_str().unwrap(), &sent)],
            "window": model["contextWindow"],
            "max_output": model["maxTokens"],
        });
        let root = self.home.root.to_str().unwrap();
        each_text(&mut side, |text| Some(text.replace(root, "")));
        Ok(side)
    }
}

#[test]
#[ignore = "needs real pi"]
fn each_built_in_model_is_called_as_pi_calls_it_or_needs_the_host() {
    let [mut ours, mut theirs] = [SHIM, &real(NEW)].map(Side::start);
    let listed = theirs.pi.get("available_models")["models"].take();
    let mut differences = String::new();
    let mut compared = 0;
    let sample = listed.as_array().unwrap().iter().step_by(rounds(5, 1));
    for (model, level) in sample.zip(LEVELS.iter().cycle()) {
        let side = match ours.converse(model, level) {
            Ok(side) => side,
            Err(refusal) => {
                let error = refusal["error"].as_str().unwrap();
                assert!(error.contains(model["id"].as_str().unwrap()), "{error}");
                continue;
            }
        };
        compared += 1;
        let due = theirs.converse(model, level).unwrap();
        if let Some(diff) = allowed::judge(side, due, allowed::rules(Scope::Cutover)).difference {
            differences += &format!("\n{} {} {level}: {diff}", model["provider"], model["id"]);
        }
    }
    assert!(differences.is_empty(), "shim (-), pi (+):{differences}");
    assert!(
        compared * rounds(5, 1) > 1100,
        "only {compared} were compared"
    );
}
