//! `agentd export --otlp`: sends a trace's spans to a collector, as protobuf over HTTP.

mod spans;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName};

use crate::agentd::store::folder::trace_of;
use crate::common::jsonl::Forward;
use crate::common::{files, text};
use crate::program::misuse;
use crate::sys::http;
use crate::sys::stdio::note;
use crate::sys::watch::Watch;
use crate::trace::read;
use spans::{Spans, attribute};

const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const BATCH_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    id: String,
    /// Such as http://localhost:4318. Headers come from OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "URL")]
    otlp: Url,
    /// Go on as more arrives, and wait for a collector that is down
    #[arg(short, long)]
    follow: bool,
    /// Also send prompts, replies, and the tools' arguments and results
    #[arg(long)]
    content: bool,
}

struct Collector {
    client: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    is_patient: bool,
}

/// Returns how many spans were sent.
pub async fn export(options: Options) -> Result<usize> {
    let trace = trace_of(&options.id)?;
    let collector = Collector::new(&options).map_err(misuse)?;
    let watch = options
        .follow
        .then(|| Watch::new([files::parent(&trace)]))
        .transpose()?;
    let mut lines = Forward::open(&trace, 0)?;
    let mut spans = Spans::new(&options.id, options.content);
    let mut count = 0;
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(line) = lines.next_line()?
        {
            if let Some(span) = spans.take(read::parse(&line)?) {
                bytes += span.encoded_len();
                batch.push(span);
            }
        }
        count += batch.len();
        match &watch {
            _ if !batch.is_empty() => collector.send(batch).await?,
            Some(watch) if !lines.is_detached() => watch.changed().await?,
            _ => return Ok(count),
        }
    }
}

impl Collector {
    fn new(options: &Options) -> Result<Self> {
        let mut url = options.otlp.clone();
        if url.path() == "/" {
            url.set_path("/v1/traces");
        }
        Ok(Self {
            client: http::client(url.as_str(), PATIENCE)?,
            headers: headers_from_environment().context(HEADERS_VARIABLE)?,
            url,
            is_patient: options.follow,
        })
    }

    async fn send(&self, spans: Vec<Span>) -> Result<()> {
        let body = request(spans).encode_to_vec();
        let response = loop {
            let sending = self
                .client
                .post(self.url.clone())
                .headers(self.headers.clone());
            let sent = sending.timeout(PATIENCE).body(body.clone()).send().await;
            let may_pass = |status: reqwest::StatusCode| status.is_server_error() || status == 429;
            let cause = match sent {
                Ok(response) if !self.is_patient || !may_pass(response.status()) => break response,
                Ok(response) => anyhow!("{}", response.status()),
                Err(error) if self.is_patient => error.without_url().into(),
                Err(error) => {
                    return Err(error.without_url()).context("cannot reach the collector");
                }
            };
            note(format_args!(
                "agentd: the collector: {cause:#}; next try in {RETRY_DELAY:?}"
            ));
            tokio::time::sleep(RETRY_DELAY).await;
        };
        let status = response.status();
        let said = response.bytes().await?;
        ensure!(
            status.is_success(),
            "the collector answered {status}: {}",
            text::preview(&String::from_utf8_lossy(&said), 300)
        );
        let answer = ExportTraceServiceResponse::decode(said).unwrap_or_default();
        let partly = answer.partial_success.unwrap_or_default();
        ensure!(
            partly.rejected_spans == 0,
            "the collector rejected {} spans: {}",
            partly.rejected_spans,
            partly.error_message
        );
        Ok(())
    }
}

/// The variable has the form `name=value,name=value`, with percent escapes.
fn headers_from_environment() -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", "application/x-protobuf".parse()?);
    let given = files::env(HEADERS_VARIABLE).unwrap_or_default();
    for pair in given.split(',').filter(|pair| !text::is_blank(pair)) {
        let (name, value) = pair.split_once('=').context("expected NAME=VALUE")?;
        let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8()?;
        headers.insert(name.trim().parse::<HeaderName>()?, value.parse()?);
    }
    Ok(headers)
}

fn request(spans: Vec<Span>) -> ExportTraceServiceRequest {
    let service = files::env("OTEL_SERVICE_NAME").unwrap_or(env!("CARGO_PKG_NAME").into());
    let scope = InstrumentationScope {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let resource = Resource {
        attributes: attribute("service.name", service.into())
            .into_iter()
            .collect(),
        ..Default::default()
    };
    let of_resource = ResourceSpans {
        resource: Some(resource),
        scope_spans: vec![ScopeSpans {
            scope: Some(scope),
            spans,
            ..Default::default()
        }],
        ..Default::default()
    };
    ExportTraceServiceRequest {
        resource_spans: vec![of_resource],
    }
}
