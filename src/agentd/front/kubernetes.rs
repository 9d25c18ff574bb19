//! A StatefulSet for one agent, which passes the restricted Pod Security level.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::Spec;
use crate::common::text;
use crate::settings::MODEL_KEYS;
use crate::settings::{Given, Settings, Supervision};
use crate::sys::stdio::note;
use crate::trace::read;

/// That of the user in the Containerfile.
const USER: u32 = 10_001;
/// Kubernetes adds a hash to the name, in a label of at most 63 bytes.
const LONGEST_NAME: usize = 52;
const USUAL_GRACE_SECONDS: u64 = 3600;
const SECONDS_TO_EXIT: u64 = 30;

pub fn render(folder: &Folder, image: &str) -> Result<String> {
    let name = format!(
        "agent-{}",
        folder.name.to_lowercase().replace(['_', '.'], "-")
    );
    let name = name.trim_end_matches('-');
    ensure!(
        name.len() <= LONGEST_NAME,
        "{name} is too long a name for Kubernetes"
    );
    let spec = Spec::read(folder)?;
    let limit = spec.settings.to_group::<Settings>()?.timeout.as_limit();
    let labels =
        json!({"app.kubernetes.io/name": "omni-agent", "app.kubernetes.io/instance": name});
    let claim = |name: &str, size: &str| {
        let wanted =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        json!({"metadata": {"name": name}, "spec": wanted})
    };
    let pod = json!({
        "terminationGracePeriodSeconds": limit.map_or(USUAL_GRACE_SECONDS, |limit| limit.as_secs() + SECONDS_TO_EXIT),
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            // Otherwise each start would open the private files to the group.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container(folder, &spec, name, image)?],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    });
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "replicas": 1,
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
            "volumeClaimTemplates": [claim("state", "2Gi"), claim("work", "10Gi")],
        },
    });
    Ok(format!(
        "# First: kubectl create secret generic {name} --from-literal=ANTHROPIC_API_KEY=...\n{}",
        serde_saphyr::to_string(&set)?
    ))
}

fn container(folder: &Folder, spec: &Spec, name: &str, image: &str) -> Result<Value> {
    let check = json!({"command": ["agentd", "status", folder.name, "--check"]});
    let mounts =
        ["state", "work", "tmp"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    // Kubernetes would take `$(NAME)` for a variable.
    let arguments = arguments(folder, spec)?
        .into_iter()
        .map(|word| word.replace('$', "$$"));
    Ok(json!({
        "name": "agent",
        "image": image,
        "command": ["agentd"],
        "args": arguments.collect::<Value>(),
        "env": [{"name": "HOME", "value": "/state"}, {"name": "AGENTD_STATE_DIR", "value": "/state/agentd"}],
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": mounts,
        "readinessProbe": {"exec": check, "periodSeconds": 15, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    }))
}

/// The agent's settings, as flags of `agentd start`.
fn arguments(folder: &Folder, spec: &Spec) -> Result<Vec<String>> {
    let mut fields = spec.settings.fields().clone();
    // It may have taken its model from this machine's environment.
    if !fields.contains_key("model")
        && let Some(session) = read::session(&folder.trace(), None)?
    {
        for (key, value) in session.configuration.settings {
            if MODEL_KEYS.contains(&&*key) {
                fields.entry(key).or_insert(value);
            }
        }
    }
    for key in crate::settings::keys_of_paths::<Settings>()
        .into_iter()
        .filter(|key| fields.contains_key(*key))
    {
        note(format_args!(
            "agentd: {key} names files, which the image or a volume must have"
        ));
    }
    let mut supervision = serde_json::from_value::<serde_json::Map<_, _>>(json!(spec.supervision))?;
    supervision.insert("cwd".into(), json!("/work"));
    let mut words = ["start", &folder.name, "--foreground"]
        .map(String::from)
        .to_vec();
    words.extend(Given::from_json::<Supervision>(&supervision)?.to_flags::<Supervision>());
    words.extend(Given::from_json::<Settings>(&fields)?.to_flags::<Settings>());
    if !text::is_blank(spec.instructions()) {
        words.push(format!("--append-system-prompt={}", spec.instructions()));
    }
    Ok(words)
}
