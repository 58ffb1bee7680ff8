//! Carries the requests of `object_store` over ureq, which blocks and needs no threads of its own.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::tls::{PemItem, RootCerts, TlsConfig};

const CONNECT: Duration = Duration::from_secs(5);
/// A server that neither takes nor gives a byte for this long has failed.
const SILENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub struct Transport(ureq::Agent);

impl Transport {
    /// It trusts the certificates in `AWS_CA_BUNDLE`, or else Mozilla's.
    pub fn new() -> Result<Self> {
        let roots = match std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            None => RootCerts::WebPki,
            Some(path) => {
                let text = std::fs::read(&path)
                    .with_context(|| format!("AWS_CA_BUNDLE: {}", path.display()))?;
                let certificate =
                    |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
                let all: Vec<_> = ureq::tls::parse_pem(&text).filter_map(certificate).collect();
                ensure!(!all.is_empty(), "AWS_CA_BUNDLE: {} holds no certificate", path.display());
                RootCerts::new_with_certs(&all)
            }
        };
        #[allow(deprecated, reason = "it lacks post-quantum algorithms, but is what pools use too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections_per_host(8)
            .timeout_connect(Some(CONNECT))
            .timeout_per_read(Some(SILENCE))
            .timeout_per_write(Some(SILENCE));
        Ok(Self(config.build().into()))
    }

    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let response = match head.method.as_str() {
            "PUT" | "POST" => self.0.run(ureq::http::Request::from_parts(head, &body[..])),
            _ => self.0.run(ureq::http::Request::from_parts(head, ())),
        };
        let (head, mut body) = response.map_err(failure)?.into_parts();
        let bytes = body.with_config().limit(u64::MAX).read_to_vec().map_err(failure)?;
        Ok(HttpResponse::from_parts(head, bytes.into()))
    }
}

/// Each request may be repeated: a mark that arrives twice is recognised by its writer.
fn failure(error: ureq::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Request, error)
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl HttpService for Transport {
    fn call<'own, 'call>(
        &'own self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'call>>
    where
        'own: 'call,
    {
        Box::pin(self.exchange(request))
    }
}
