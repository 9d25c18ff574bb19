//! The HTTP client. TLS, the system's roots and the proxy variables are the library's defaults.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::common::files;

const HTTP_PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

pub fn client(base_url: &str, connect_timeout: Duration) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("omni-agent/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(connect_timeout);
    if !may_use_tls(base_url) {
        // A local model must work on a machine that has no roots installed.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("cannot set up HTTPS; install root certificates or set SSL_CERT_FILE")
}

fn may_use_tls(base_url: &str) -> bool {
    let has_proxy = HTTP_PROXY_VARIABLES.iter().any(|name| {
        files::env(name).is_some_and(|proxy| proxy.to_lowercase().starts_with("https:"))
    });
    base_url.starts_with("https:") || has_proxy
}
