//! `agentd acp`: an agent of the Agent Client Protocol on stdio. Each of its sessions is one of our agents.

mod content;
mod sessions;
mod turn;
mod updates;

use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, LoadSessionResponse, McpCapabilities, NewSessionRequest,
    NewSessionResponse, PromptCapabilities, PromptRequest, PromptResponse,
};
use agent_client_protocol::{Agent, Stdio, on_receive_notification, on_receive_request};
use anyhow::Result;

use crate::agentd::store::spec::Edit;
use crate::sys::signals::{Signal, Signals};
use sessions::Sessions;

type Connection = agent_client_protocol::v1::ConnectionTo<agent_client_protocol::Client>;

/// With a name, every session is that agent. `settings` are for the agents that sessions start.
pub async fn serve(name: Option<String>, settings: Vec<Edit>) -> Result<()> {
    let signals = Signals::catch(&[Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT])?;
    let sessions = Arc::new(Sessions::new(name, settings));
    let served = tokio::select! {
        served = connect(sessions.clone()) => served,
        _ = signals.next() => Ok(()),
    };
    sessions.close().await;
    Ok(served?)
}

/// A handler must return at once, or no cancel would be heard. So each request gets a task.
async fn connect(sessions: Arc<Sessions>) -> agent_client_protocol::Result<()> {
    let [for_new, for_load, for_prompt, for_cancel] = [(); 4].map(|()| sessions.clone());
    Agent
        .v1()
        .on_receive_request(
            async |_: InitializeRequest, responder: Responder<InitializeResponse>, _| {
                responder.respond(introduction())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: NewSessionRequest,
                        responder: Responder<NewSessionResponse>,
                        connection: Connection| {
                let sessions = for_new.clone();
                connection.spawn(async move {
                    let opened = sessions.open(None, &request.cwd, request.mcp_servers).await;
                    responder.respond_with_result(in_protocol(
                        opened.map(|folder| NewSessionResponse::new(folder.name)),
                    ))
                })
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: LoadSessionRequest,
                        responder: Responder<LoadSessionResponse>,
                        connection: Connection| {
                let loading = load(for_load.clone(), request, connection.clone());
                connection
                    .spawn(async move { responder.respond_with_result(in_protocol(loading.await)) })
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: PromptRequest,
                        responder: Responder<PromptResponse>,
                        connection: Connection| {
                // From here on, a cancel finds it.
                let session = for_prompt.begin_prompt(&request.session_id.0);
                let client = connection.clone();
                connection.spawn(async move {
                    let running = async { turn::run(session?, request.prompt, &client).await };
                    responder
                        .respond_with_result(in_protocol(running.await.map(PromptResponse::new)))
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _| {
                for_cancel.cancel(&cancel.session_id.0);
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(Stdio::new())
        .await
}

fn introduction() -> InitializeResponse {
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true));
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new(
            env!("CARGO_PKG_NAME"),
            env!("CARGO_PKG_VERSION"),
        ))
}

async fn load(
    sessions: Arc<Sessions>,
    request: LoadSessionRequest,
    client: Connection,
) -> Result<LoadSessionResponse> {
    let id = Some(&*request.session_id.0);
    let folder = sessions.open(id, &request.cwd, request.mcp_servers).await?;
    turn::replay(&folder, &client).await?;
    Ok(LoadSessionResponse::new())
}

/// Editors show only the message.
fn in_protocol<T>(result: Result<T>) -> agent_client_protocol::Result<T> {
    result.map_err(|error| {
        let mut failure = agent_client_protocol::Error::internal_error();
        failure.message = format!("{error:#}");
        failure
    })
}
