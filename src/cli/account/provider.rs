//! The calls that a public client makes to an OpenID Connect provider.

use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use jsonwebtoken::dangerous::insecure_decode_claims;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::text;
use crate::net::oidc::{self, Discovery};

pub struct Provider<'a> {
    http: &'a reqwest::Client,
    pub endpoints: Discovery,
    pub client_id: &'a str,
}

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub id_token: String,
    refresh_token: Option<String>,
}

impl Tokens {
    /// The token came straight from the issuer, and the gateway is the one to check it.
    pub fn claim(&self, name: &str) -> Value {
        insecure_decode_claims::<Value>(&self.id_token)
            .map(|claims| claims[name].clone())
            .unwrap_or_default()
    }

    pub fn expires(&self) -> Timestamp {
        self.claim("exp")
            .as_i64()
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .unwrap_or_default()
    }

    fn from(response: Value) -> anyhow::Result<Self> {
        serde_json::from_value(accepted(response)?).ok().context("the issuer gave no ID token")
    }
}

pub fn accepted(response: Value) -> anyhow::Result<Value> {
    match &response["error"] {
        Value::Null => Ok(response),
        error => Err(anyhow!(
            "the issuer says {}: {}",
            text(error),
            text(&response["error_description"])
        )),
    }
}

impl<'a> Provider<'a> {
    pub async fn discover(
        http: &'a reqwest::Client,
        issuer: &str,
        client_id: &'a str,
    ) -> anyhow::Result<Self> {
        Ok(Self { http, endpoints: oidc::discover(http, issuer).await?, client_id })
    }

    async fn post(
        &self,
        endpoint: &Option<String>,
        form: &[(&str, &str)],
    ) -> anyhow::Result<reqwest::Response> {
        let url = endpoint.as_deref().context("the issuer does not offer this")?;
        Ok(self
            .http
            .post(url)
            .form(&[form, &[("client_id", self.client_id)]].concat())
            .send()
            .await?)
    }

    async fn grant(&self, form: &[(&str, &str)]) -> anyhow::Result<Value> {
        oidc::json(self.post(&self.endpoints.token_endpoint, form).await?).await
    }

    pub async fn redeem(
        &self,
        code: &str,
        verifier: &str,
        redirect: &str,
    ) -> anyhow::Result<Tokens> {
        let grant = ("grant_type", "authorization_code");
        Tokens::from(
            self.grant(&[
                grant,
                ("code", code),
                ("code_verifier", verifier),
                ("redirect_uri", redirect),
            ])
            .await?,
        )
    }

    pub async fn refresh(&self, old: &Tokens) -> anyhow::Result<Tokens> {
        let token = old.refresh_token.as_deref().context("the issuer gave no refresh token")?;
        let new = Tokens::from(
            self.grant(&[("grant_type", "refresh_token"), ("refresh_token", token)]).await?,
        )?;
        Ok(Tokens { refresh_token: new.refresh_token.or(Some(token.to_owned())), ..new })
    }

    pub async fn revoke(&self, tokens: &Tokens) -> anyhow::Result<()> {
        if let Some(token) = &tokens.refresh_token {
            self.post(&self.endpoints.revocation_endpoint, &[("token", token)])
                .await?
                .error_for_status()?;
        }
        Ok(())
    }

    /// RFC 8628.
    pub async fn by_device_code(&self, scope: &str) -> anyhow::Result<Tokens> {
        let asked =
            self.post(&self.endpoints.device_authorization_endpoint, &[("scope", scope)]).await;
        let offer =
            accepted(oidc::json(asked.context("cannot sign in with a device code")?).await?)?;
        eprintln!(
            "Open {} and enter the code {}",
            text(&offer["verification_uri"]),
            text(&offer["user_code"])
        );
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", offer["device_code"].as_str().unwrap_or_default()),
        ];
        let seconds = |field: &str, default| {
            Duration::from_secs(offer[field].as_u64().unwrap_or(default).clamp(1, 3600))
        };
        let poll = async {
            let mut interval = seconds("interval", 5);
            loop {
                sleep(interval).await;
                let response = self.grant(&form).await?;
                match response["error"].as_str() {
                    Some("authorization_pending") => {}
                    Some("slow_down") => interval += Duration::from_secs(5),
                    _ => return Tokens::from(response),
                }
            }
        };
        timeout(seconds("expires_in", 600), poll).await.context("the code has expired")?
    }
}
