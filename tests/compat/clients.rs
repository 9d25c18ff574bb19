//! Real clients of pi, unchanged, on the shim.

use crate::pi::*;
use crate::support::*;

fn home() -> Home {
    pi_home(
        json!({"rules": [{"when": "use a tool", "calls": bash("echo worked")["calls"]}, {"when": "hang", "text": "Hold on", "end": "hang"}]}),
    )
}

fn client(name: &str) -> String {
    format!("{}/tests/compat/clients/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn expected() -> Value {
    json!({"answer": "echo: worked", "tools": 1, "messageCount": 6, "isStreaming": false})
}

#[test]
#[ignore = "needs pi's clients"]
fn pis_own_rpc_client() {
    for (version, scope) in [(OLD, "@mariozechner"), (NEW, "@earendil-works")] {
        let home = home();
        home.write(
            "launch.js",
            format!(
                "process.execve({:?}, process.argv.slice(1), process.env);",
                program(SHIM)
            ),
        );
        let library = peers().join(format!(
            "pi-{version}/node_modules/{scope}/pi-coding-agent/dist/index.js"
        ));
        let run = home.pipe(
            "node",
            &[
                &client("rpc-client.mts"),
                library.to_str().unwrap(),
                "launch.js",
            ],
            "",
        );
        assert_eq!(run.success().events(), [expected()]);
    }
}

#[test]
#[ignore = "needs pi's clients"]
fn pi_py_sdk() {
    let python = peers().join("pi-py-sdk/bin/python");
    let home = home();
    let run = home.pipe(
        python.to_str().unwrap(),
        &[&client("py_sdk.py"), program(SHIM).to_str().unwrap()],
        "",
    );
    assert_eq!(run.success().events(), [expected()]);
}

#[test]
#[ignore = "needs pi's clients"]
fn picable_which_refuses_an_event_that_it_does_not_know() {
    let python = peers().join("pi-picable/bin/python");
    for has_extension in [false, true] {
        let home = home()
            .with("PI_SHIM_DIALECT", OLD)
            .with("PI_COMMAND", &real(NEW));
        if has_extension {
            home.write(
                "../.pi/agent/extensions/idle.ts",
                "export default () => {};",
            );
        }
        let run = home.pipe(
            python.to_str().unwrap(),
            &[&client("picable_client.py"), SHIM],
            "",
        );
        run.success().stdout("echo: worked\necho: again\n");
    }
}

struct Acp(Process);

impl Acp {
    fn start(home: &Home, version: &str) -> Self {
        let mut command = home.command(
            peers().join(format!("pi-acp-{version}/node_modules/.bin/pi-acp")),
            &[],
        );
        command.env("PI_ACP_PI_COMMAND", program(SHIM));
        let mut acp = Self(Process::spawn(command));
        acp.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": {}}),
        );
        acp
    }

    fn begin(&mut self, method: &str, params: Value) {
        self.0
            .send(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
    }

    fn read_until(&mut self, text: &str) -> Value {
        std::iter::repeat_with(|| self.0.next().unwrap())
            .find(|message| message.to_string().contains(text))
            .unwrap()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params);
        let reply = self.read_until(&format!("\"id\":\"{method}\""));
        assert!(reply.get("error").is_none(), "{reply}");
        reply["result"].clone()
    }

    fn has_seen(&self, text: &str) -> bool {
        json!(self.0.seen).to_string().contains(text)
    }
}

#[test]
#[ignore = "needs pi's clients"]
fn pi_acp_makes_prompts_cancels_and_loads_a_session() {
    for version in ["0.0.24", "0.0.34"] {
        let mut home = home();
        // pi-acp asks npm for updates.
        home.shell(&format!(
            "mkdir bin; ln -s /bin/false bin/npm; ln -s {}/tools/bin/node bin",
            peers().display()
        ))
        .success();
        home.tools = Some(home.work.join("bin"));
        let mut acp = Acp::start(&home, version);
        let id = acp.call("session/new", json!({"cwd": home.work, "mcpServers": []}))["sessionId"]
            .clone();
        let prompt =
            |text: &str| json!({"sessionId": id, "prompt": [{"type": "text", "text": text}]});
        assert_eq!(
            acp.call("session/prompt", prompt("use a tool"))["stopReason"],
            "end_turn"
        );
        assert!(acp.has_seen("tool_call_update") && acp.has_seen("worked"));

        acp.begin("session/prompt", prompt("hang"));
        acp.read_until("Hold");
        acp.0.send(
            json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": id}}),
        );
        assert_eq!(
            acp.read_until("stopReason")["result"]["stopReason"],
            "cancelled"
        );
        acp.0.close();

        let mut acp = Acp::start(&home, version);
        acp.call(
            "session/load",
            json!({"sessionId": id, "cwd": home.work, "mcpServers": []}),
        );
        assert!(acp.has_seen("echo: worked"));
        acp.call("session/prompt", prompt("again"));
        assert_eq!(home.last_received().messages.len(), 6);
    }
}
