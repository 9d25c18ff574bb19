//! `agentd export --otlp`, against a collector on loopback.

use std::sync::mpsc::{self, Receiver};

use axum::body::Bytes;
use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::*;

/// Its URL, and each request that it gets.
fn collector() -> (String, Receiver<(HeaderMap, Bytes)>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (send, received) = mpsc::channel();
    let take = async move |headers: HeaderMap, body: Bytes| drop(send.send((headers, body)));
    let app = axum::Router::new().route("/v1/traces", axum::routing::post(take));
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await
        })
    });
    (url, received)
}

fn spans_in(body: Bytes) -> Vec<Span> {
    let mut request = ExportTraceServiceRequest::decode(body).unwrap();
    request.resource_spans.remove(0).scope_spans.remove(0).spans
}

#[test]
fn a_turn_is_a_tree_of_spans_with_content_only_on_request() {
    let script = json!({"replies": [bash("echo private; false")], "usage": {"input": 70, "cache_read": 30, "output": 5}});
    let home = Home::new(script).with(
        "OTEL_EXPORTER_OTLP_HEADERS",
        "authorization=Bearer%20x, team = blue",
    );
    home.shell("agentd start a; agentd send a --wait 'private prompt'")
        .success();
    let (url, received) = collector();
    home.agentd(&["export", "a", "--otlp", &url])
        .success()
        .stdout("sent 4 spans\n");
    let (headers, body) = received.recv().unwrap();
    assert_eq!(
        [&headers["authorization"], &headers["team"]],
        ["Bearer x", "blue"]
    );
    assert!(!String::from_utf8_lossy(&body).contains("private"));
    let spans = spans_in(body);
    let names: Vec<&str> = spans.iter().map(|span| &*span.name).collect();
    assert_eq!(
        names,
        ["chat m1", "execute_tool bash", "chat m1", "invoke_agent a"]
    );
    let root = &spans[3];
    for child in &spans[..3] {
        assert_eq!(
            (&child.trace_id, &child.parent_span_id),
            (&root.trace_id, &root.span_id)
        );
        assert!(root.start_time_unix_nano <= child.start_time_unix_nano);
    }
    assert!(spans[1].status.is_some() && root.status.is_none());
    let tokens = root
        .attributes
        .iter()
        .find(|one| one.key == "gen_ai.usage.input_tokens");
    assert!(format!("{tokens:?}").contains("IntValue(200)"));

    let _following = Process::spawn(home.command(
        "agentd",
        &["export", "a", "--otlp", &url, "--content", "--follow"],
    ));
    let (_, again) = received.recv_timeout(PATIENCE).unwrap();
    assert!(String::from_utf8_lossy(&again).contains("private prompt"));
    assert_eq!(spans_in(again)[3].span_id, root.span_id);
    home.shell("agentd send a later").success();
    assert!(
        String::from_utf8_lossy(&received.recv_timeout(PATIENCE).unwrap().1)
            .contains("echo: later")
    );
    home.agentd(&["export", "a", "--otlp", &format!("{url}/elsewhere")])
        .code(1)
        .stderr(contains("404"));
}
