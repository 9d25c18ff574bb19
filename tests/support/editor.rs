//! The client's side of `agentd acp`.

use super::*;

pub struct Editor(pub Process);

impl Editor {
    pub fn start(home: &Home, args: &[&str]) -> Self {
        let mut editor = Self(Process::spawn(
            home.command("agentd", &[&["acp"], args].concat()),
        ));
        let hello = editor.call("initialize", json!({"protocolVersion": 1}));
        assert_eq!(hello["result"]["agentCapabilities"]["loadSession"], true);
        editor
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.0.write(format!("{message}\n"));
    }

    pub fn until(&mut self, text: &str) -> Value {
        let mut messages = std::iter::repeat_with(|| self.0.next().unwrap());
        messages
            .find(|message| message.to_string().contains(text))
            .unwrap()
    }

    pub fn begin(&mut self, method: &str, params: Value) {
        self.send(json!({"id": method, "method": method, "params": params}));
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params);
        self.until(&format!("\"id\":\"{method}\""))
    }

    pub fn open(&mut self, home: &Home, servers: Value) -> Value {
        let opened = self.call(
            "session/new",
            json!({"cwd": home.work, "mcpServers": servers}),
        );
        assert!(opened["result"].is_object(), "{opened}");
        opened["result"]["sessionId"].clone()
    }

    pub fn prompt(&mut self, id: &Value, text: &str) {
        self.begin(
            "session/prompt",
            json!({"sessionId": id, "prompt": [{"type": "text", "text": text}]}),
        );
    }

    /// Waits for a request for permission that has the text, and chooses that option.
    pub fn decide(&mut self, text: &str, option: &str) {
        let asked = self.until("session/request_permission");
        assert!(asked.to_string().contains(text), "{asked}");
        let outcome = json!({"outcome": "selected", "optionId": option});
        self.send(json!({"id": asked["id"], "result": {"outcome": outcome}}));
    }

    pub fn chunks(&self, kind: &str) -> Vec<&str> {
        let updates = self
            .0
            .seen
            .iter()
            .map(|message| &message["params"]["update"]);
        let of_kind = updates.filter(|update| update["sessionUpdate"] == kind);
        of_kind
            .map(|update| update["content"]["text"].as_str().unwrap())
            .collect()
    }
}
