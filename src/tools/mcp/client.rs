//! What we tell a server of ourselves, and how we answer its questions.

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProtocolVersion,
};
use rmcp::service::{RequestContext, RoleClient};
use rmcp::{ClientHandler, ErrorData};
use serde_json::{Map, Value, json};

pub struct Client;

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let capabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}}})).unwrap_or_default();
        ClientConfig::new(capabilities, identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(match defaults_of(&json!(request)["requestedSchema"]) {
            Some(filled) => {
                ElicitResult::new(ElicitationAction::Accept).with_content(filled.into())
            }
            None => ElicitResult::new(ElicitationAction::Decline),
        })
    }
}

/// Nobody is there to fill in a form. One whose every field has a default needs nobody, but one with
/// no fields asks for consent, which is not ours to give.
fn defaults_of(schema: &Value) -> Option<Map<String, Value>> {
    let fields = schema["properties"]
        .as_object()
        .filter(|fields| !fields.is_empty())?;
    fields
        .iter()
        .map(|(name, field)| Some((name.clone(), field.get("default")?.clone())))
        .collect()
}
