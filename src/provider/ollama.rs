//! Ollama cuts a prompt to the size that it loaded the model with, and says so only if asked.

use std::time::Duration;

use serde::Deserialize;

use super::model::Model;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Loaded {
    models: Vec<LoadedModel>,
}

#[derive(Deserialize)]
struct LoadedModel {
    name: String,
    context_length: Option<u64>,
}

pub async fn loaded_window(http: &reqwest::Client, model: &Model) -> Option<u64> {
    let url = format!("{}/api/ps", model.base_url.trim_end_matches("/v1"));
    let response = http.get(url).timeout(PATIENCE).send().await.ok()?;
    let loaded: Loaded = serde_json::from_slice(&response.bytes().await.ok()?).ok()?;
    let names = [model.id.clone(), format!("{}:latest", model.id)];
    loaded
        .models
        .into_iter()
        .find(|found| names.contains(&found.name))?
        .context_length
}
