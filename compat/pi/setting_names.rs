//! Every name in pi's `settings.json`, by what becomes of it when pi's own code does not run.

use serde_json::{Value, json};

use super::setup::Setup;

/// These hold further settings.
const GROUPS: [&str; 4] = ["compaction", "images", "retry", "retry.provider"];

const OBEYED: [&str; 31] = [
    "compaction.enabled",
    "compaction.keepRecentTokens",
    "compaction.modelOverrides",
    "compaction.reserveTokens",
    "defaultModel",
    "defaultProjectTrust",
    "defaultProvider",
    "defaultThinkingLevel",
    "defaultTools",
    "enabledModels",
    "extensions",
    "followUpMode",
    "httpIdleTimeoutMs",
    "httpProxy",
    "images.autoResize",
    "images.blockImages",
    "modelThinkingLevels",
    "packages",
    "prompts",
    "queueMode",
    "retry.baseDelayMs",
    "retry.enabled",
    "retry.maxAgentDelayMs",
    "retry.maxRetries",
    "retry.provider.timeoutMs",
    "sessionDir",
    "shellCommandPrefix",
    "shellPath",
    "skills",
    "steeringMode",
    "thinkingBudgets",
];

/// They concern pi's terminal, its updates, or features that are off without its code.
const COSMETIC: [&str; 37] = [
    "$schema",
    "autocompleteMaxVisible",
    "branchSummary",
    "codemode",
    "collapseChangelog",
    "deviceId",
    "doubleEscapeAction",
    "editorPaddingX",
    "enableAnalytics",
    "enableInstallTelemetry",
    "enableSkillCommands",
    "extensionChangelogVersions",
    "externalEditor",
    "fullscreenCopyOnSelect",
    "fullscreenExitOutput",
    "fullscreenScrollbar",
    "fullscreenWheelScrollLines",
    "hideThinkingBlock",
    "lastChangelogVersion",
    "markdown",
    "notices",
    "npmCommand",
    "outputPad",
    "quietStartup",
    "radiusIntroShown",
    "selfUpdateCommand",
    "sessionShareDestination",
    "showCacheMissNotices",
    "showHardwareCursor",
    "terminal",
    "theme",
    "themes",
    "trackingId",
    "treeFilterMode",
    "tuiMode",
    "warnings",
    "websocketConnectTimeoutMs",
];

/// For a setting that `agent` has its own way with: the value that amounts to that way, and the way.
fn own_way(name: &str) -> Option<(Value, &'static str)> {
    Some(match name {
        "cacheWarming" => (json!("off"), "a longer cache is asked for where that pays"),
        "retry.provider.maxRetries" => (json!(0), "there is one layer of retries"),
        "retry.maxDelayMs" | "retry.provider.maxRetryDelayMs" => {
            (json!(60_000), "there is one layer of retries")
        }
        "transport" => (json!("sse"), "replies come over HTTP"),
        "websockets" => (json!(false), "replies come over HTTP"),
        _ => return None,
    })
}

#[derive(Default)]
pub struct Review {
    /// A sentence for each setting that is known, and is not followed.
    pub differences: Vec<String>,
    pub unknown: Vec<String>,
}

impl Review {
    pub fn of(setup: &Setup) -> Self {
        let mut review = Self::default();
        for (_, settings) in &setup.scopes {
            review.add("", settings);
        }
        review
    }

    fn add(&mut self, prefix: &str, group: &Value) {
        for (key, value) in group.as_object().into_iter().flatten() {
            let name = format!("{prefix}{key}");
            if GROUPS.contains(&&*name) {
                self.add(&format!("{name}."), value);
            } else if let Some((same, way)) = own_way(&name) {
                if *value != same {
                    let sentence = format!("pi's setting {name} is not followed: {way}");
                    self.differences.push(sentence);
                }
            } else if !OBEYED.contains(&&*name) && !COSMETIC.contains(&&*name) {
                self.unknown.push(name);
            }
        }
    }
}
