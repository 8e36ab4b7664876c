//! Signing in with a browser: an authorization code with PKCE, sent back to a port on loopback.

use std::{env, net::Ipv4Addr, sync::Arc, thread, time::Duration};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{Response, StatusCode};
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};

use super::provider::{Provider, Tokens, accepted};
use crate::{
    config::Timeouts,
    net::{
        Connections, Drain, Handler, IncomingRequest, Listener, Peer,
        body::{self, Body},
    },
    util::text::random_hex,
};

const TIMEOUT: Duration = Duration::from_secs(600);

pub fn is_at_hand() -> bool {
    let set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(set)
        || (cfg!(target_os = "macos") && !set("SSH_CONNECTION"))
}

pub async fn sign_in(provider: &Provider<'_>, scope: &str, port: u16) -> anyhow::Result<Tokens> {
    let [state, nonce, verifier] = [random_hex()?, random_hex()?, random_hex()?];
    let connections = Connections::new("login", 64, 64);
    let listener =
        Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None, connections, Timeouts::default())?;
    let redirect = format!("http://{}/callback", listener.address()?);
    let endpoint = provider.endpoints.authorization_endpoint.as_deref();
    let url = reqwest::Url::parse_with_params(
        endpoint.context("the issuer has no page to sign in at")?,
        [
            ("response_type", "code"),
            ("client_id", provider.client_id),
            ("redirect_uri", &redirect),
            ("scope", scope),
            // Without it, `offline_access` is ignored and there is no refresh token.
            ("prompt", "consent"),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ],
    )?;
    let (responses, mut received) = mpsc::channel(1);
    let drain = Drain::default();
    listener.serve(Callback { state, responses }, &drain, &tokio::runtime::Handle::current())?;
    eprintln!("Sign in with your browser. If none opens, go to\n\n  {url}\n");
    thread::spawn(move || webbrowser::open(url.as_str()));

    let response = timeout(TIMEOUT, received.recv())
        .await
        .ok()
        .flatten()
        .context("nobody signed in in time")?;
    let _ = timeout(Duration::from_secs(1), drain.finish()).await;
    let response = accepted(response)?;
    let tokens = provider
        .redeem(response["code"].as_str().unwrap_or_default(), &verifier, &redirect)
        .await?;
    ensure!(tokens.claim("nonce") == nonce, "the issuer's token is not for this sign-in");
    Ok(tokens)
}

struct Callback {
    state: String,
    responses: mpsc::Sender<Value>,
}

impl Handler for Callback {
    /// Any web page can call this port, but none knows `state`.
    async fn handle(self: &Arc<Self>, request: IncomingRequest, _: Arc<Peer>) -> Response<Body> {
        let query = request.uri().query().unwrap_or_default();
        let response: Value = form_urlencoded::parse(query.as_bytes()).collect();
        let ours = response["state"] == self.state && self.responses.try_send(response).is_ok();
        let mut response = Response::new(body::whole(if ours {
            "You can go back to the terminal.\n"
        } else {
            ""
        }));
        *response.status_mut() = if ours { StatusCode::OK } else { StatusCode::NOT_FOUND };
        response
    }
}
