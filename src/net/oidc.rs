//! What the gateway and `sandgate login` both need of OpenID Connect.

use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
use sandgate_tenancy::access::is_safe_url;
use serde::{Deserialize, de::DeserializeOwned};

use super::body;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
pub struct Discovery {
    issuer: String,
    pub jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
}

/// Follows no redirect, which could lead off TLS.
pub fn client(tls: ClientConfig) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls);
    builder.redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build()
}

pub async fn discover(client: &reqwest::Client, issuer: &str) -> anyhow::Result<Discovery> {
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let found: Discovery = get(client, &url).await?;
    ensure!(
        found.issuer == issuer,
        "{url} calls the issuer {:?}; write it exactly so",
        found.issuer
    );
    let endpoints = [
        &found.authorization_endpoint,
        &found.token_endpoint,
        &found.device_authorization_endpoint,
        &found.revocation_endpoint,
    ];
    let urls = endpoints.into_iter().flatten().chain([&found.jwks_uri]);
    // A remote issuer must not send us to this machine's own plain ports.
    let safe = |url: &String| {
        is_safe_url(url) && (url.starts_with("https:") || issuer.starts_with("http:"))
    };
    let all_safe = urls.into_iter().all(safe);
    ensure!(all_safe, "{url} names an endpoint that is not https://");
    Ok(found)
}

pub async fn get<T: DeserializeOwned>(client: &reqwest::Client, url: &str) -> anyhow::Result<T> {
    let response = client.get(url).send().await?.error_for_status()?;
    json(response).await.with_context(|| url.to_owned())
}

/// The parser's message is left out: it could quote a token.
pub async fn json<T: DeserializeOwned>(response: reqwest::Response) -> anyhow::Result<T> {
    let bytes = body::read(reqwest::Body::from(response), MAX_RESPONSE_BYTES, TIMEOUT).await?;
    serde_json::from_slice(&bytes).ok().context("the response is not the JSON that was expected")
}
