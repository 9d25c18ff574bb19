//! The HTTP client. TLS, the system's roots and the proxy variables are the library's defaults.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::common::files;
use crate::sys::thread::off_thread;

const HTTP_PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

pub fn client(base_url: &str, connect_timeout: Duration) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("omni-agent/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .dns_resolver(SystemResolver)
        .connect_timeout(connect_timeout);
    if !may_use_tls(base_url) {
        // A local model must work on a machine that has no roots installed.
        builder = builder.tls_certs_only([]);
    }
    builder
        .build()
        .context("cannot set up HTTPS; install root certificates or set SSL_CERT_FILE")
}

fn may_use_tls(base_url: &str) -> bool {
    let has_proxy = HTTP_PROXY_VARIABLES.iter().any(|name| {
        files::env(name).is_some_and(|proxy| proxy.to_lowercase().starts_with("https:"))
    });
    base_url.starts_with("https:") || has_proxy
}

/// The library's own resolver makes the same call, but panics if its thread cannot start.
struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = off_thread(move || (name.as_str(), 0).to_socket_addrs()).await??;
            Ok(Box::new(addresses) as Addrs)
        })
    }
}
