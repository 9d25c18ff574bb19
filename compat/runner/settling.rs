//! Tells when pi has done all that it will for a prompt. No one event says so in every release.

use serde_json::{Value, json};

use crate::common::files;
use crate::common::json::string;

#[derive(Default)]
pub struct Settling {
    pub has_run_begun: bool,
    /// Whether pi has more to do after an `agent_end`.
    goes_on: bool,
    /// The id of the latest question whether it has.
    question: String,
    /// How many wakes have been let go and are not over.
    wakes_running: usize,
}

impl Settling {
    /// Returns whether pi may now be done, and so is to be asked.
    pub fn hear(&mut self, event: &Value) -> bool {
        match string(&event["type"]) {
            "agent_start" => {
                self.has_run_begun = true;
                self.goes_on = true;
                false
            }
            "auto_retry_start" | "compaction_start" => {
                self.goes_on = true;
                false
            }
            "response" => event["command"] == "prompt",
            // Older releases have no `agent_settled`. What follows an `agent_end` there is announced
            // before the answer to any later command.
            "agent_end" => true,
            // Before a run, this is the last prompt's. pi holds ours back until then, and so would seem done with it.
            "agent_settled" => self.has_run_begun,
            "compaction_end" if self.has_run_begun => event["willRetry"] != true,
            "compaction_end" => event["reason"] == "manual",
            "auto_retry_end" => event["success"] == false,
            _ => false,
        }
    }

    pub fn begin_wake(&mut self) {
        self.wakes_running += 1;
    }

    pub fn end_wake(&mut self) {
        self.wakes_running = self.wakes_running.saturating_sub(1);
    }

    /// The command that asks pi.
    pub fn new_question(&mut self) -> Value {
        self.goes_on = false;
        self.question = files::random_hex(16);
        json!({"type": "get_state", "id": self.question})
    }

    pub fn is_answer(&self, event: &Value) -> bool {
        event["type"] == "response" && event["id"] == self.question
    }

    /// `state` is what the answer holds.
    pub fn is_settled(&self, state: &Value) -> bool {
        let is_busy = state["isStreaming"] == true || state["isCompacting"] == true;
        !is_busy && !self.goes_on && self.wakes_running == 0
    }
}
