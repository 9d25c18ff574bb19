//! The HTTP client: the system's roots, the proxy variables, and connections that are kept.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is far smaller than aws-lc"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client(connect_timeout: Duration) -> anyhow::Result<reqwest::Client> {
    let crypto = crypto();
    let tls = ClientConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(LazyRoots {
            crypto,
            bundle: OnceLock::new(),
            all: OnceLock::new(),
        }))
        .with_no_client_auth();
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("omni-agent/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(connect_timeout);
    Ok(client.build()?)
}

/// rustls's own verifier, with roots that are read at the first handshake.
///
/// Reading every root on the system takes several times as long as a whole run. So the one bundle
/// file comes first, and the rest only for a certificate that the bundle does not vouch for.
#[derive(Debug)]
struct LazyRoots {
    crypto: Arc<CryptoProvider>,
    bundle: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
    all: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
}

impl LazyRoots {
    fn trusting(&self, certificates: Vec<CertificateDer<'_>>) -> Option<Arc<WebPkiServerVerifier>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        WebPkiServerVerifier::builder_with_provider(roots.into(), self.crypto.clone()).build().ok()
    }
}

fn bundled_roots() -> Option<Vec<CertificateDer<'static>>> {
    let named = crate::files::env("SSL_CERT_FILE").map(Into::into);
    let usual =
        || openssl_probe::probe().cert_file.filter(|_| crate::files::env("SSL_CERT_DIR").is_none());
    let bundle = std::fs::read_to_string(named.or_else(usual)?).ok()?;
    // PEM parsers take most of a run's time over this. Anything unusual is left to them.
    let decode = |section: &str| {
        BASE64_STANDARD.decode(section.split('-').next()?.split('\n').collect::<String>()).ok()
    };
    Some(
        bundle
            .split("-----BEGIN CERTIFICATE-----")
            .skip(1)
            .filter_map(decode)
            .map(CertificateDer::from)
            .collect(),
    )
}

impl ServerCertVerifier for LazyRoots {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |roots: &Option<Arc<WebPkiServerVerifier>>| {
            let no_roots = || {
                Error::General(
                    "no root certificates found; install some or set SSL_CERT_FILE".into(),
                )
            };
            roots.as_ref().ok_or_else(no_roots)?.verify_server_cert(leaf, chain, name, ocsp, now)
        };
        verify(self.bundle.get_or_init(|| self.trusting(bundled_roots()?))).or_else(|_| {
            verify(
                self.all
                    .get_or_init(|| self.trusting(rustls_native_certs::load_native_certs().certs)),
            )
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}
