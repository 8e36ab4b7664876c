//! Mints sandbox tokens and preview links, and revokes them.
//!
//! A sandbox counts its revocations in an annotation, and a token knows the count at its minting. So
//! nothing is stored for a token, and every replica learns of a revocation through its watch.

mod request;

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode, header::CACHE_CONTROL};
use jiff::Timestamp;
use sandgate_tenancy::{Directory, REVOCATIONS_ANNOTATION};
use sandgate_webhook::Kind;
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

pub use self::request::Terms;
use super::reach;
use crate::{
    audit::Record,
    gateway::{
        authn::sandbox_token::{Confinement, TokenKeys},
        authz::Grant,
        error::ApiError,
        limits::{Usage, within_deadline},
        preview::PreviewDomain,
        route::TokenOperation::{self, CreatePreview, CreateToken, RevokeTokens},
        upstream::locate::{Locator, is_left_behind},
    },
    k8s::{Metadata, Sandbox},
    net::{
        IncomingRequest,
        body::{self, Body},
    },
    util::watched::Watched,
};

const MAX_BODY_BYTES: usize = 4 << 10;

/// How often a stream asks after a sandbox that the watch does not show.
const POLL: Duration = Duration::from_secs(2);

pub const NO_TOKENS: ApiError =
    ApiError::NotConfigured("Sandbox tokens need `[kubernetes]` and derived keys.");

pub struct Tokens {
    pub keys: Arc<TokenKeys>,
    pub locator: Locator,
    pub directory: Arc<Watched<Directory>>,
    pub previews: Option<PreviewDomain>,
    pub client_timeout: Duration,
}

pub struct Token {
    pub text: String,
    pub opens: Confinement,
}

impl Tokens {
    /// `host` is the gateway's, as the caller dialled it.
    pub async fn serve(
        &self,
        (operation, id): (TokenOperation, &str),
        grant: &Grant,
        (request, host): (IncomingRequest, &HeaderValue),
        usage: &Usage,
        record: &mut Record,
    ) -> Result<Response<Body>, ApiError> {
        let body = body::read(request.into_body(), MAX_BODY_BYTES, self.client_timeout).await;
        let body = body.map_err(|error| ApiError::of_callers_body(error, MAX_BODY_BYTES))?;
        let (token, mut created) = match operation {
            RevokeTokens => {
                return self.revoke(grant, id, usage).await.map(|()| body::no_content());
            }
            CreateToken => {
                let token =
                    self.mint(grant, id, Terms::of_token(&body, Timestamp::now())?, usage).await?;
                let created = json!({ "token": token.text });
                (token, created)
            }
            CreatePreview => {
                let domain = self.previews.as_ref();
                let domain =
                    domain.ok_or(ApiError::NotConfigured("Previews need `preview_domain`."))?;
                let (port, terms) = Terms::of_preview(&body, Timestamp::now())?;
                let token = self.mint(grant, id, terms, usage).await?;
                let link = domain.link(token.opens.sandbox_uid, port, &token.text, host);
                (token, json!({ "url": format!("{}://{link}/", domain.scheme) }))
            }
        };
        created["expiresAt"] = json!(token.opens.expires);
        record.token_id = Some(token.opens.token_id);
        let mut response = body::json(StatusCode::CREATED, &created);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    /// The token does not outlast its maker's login or role.
    pub async fn mint(
        &self,
        grant: &Grant,
        id: &str,
        Terms { ports, expires }: Terms,
        usage: &Usage,
    ) -> Result<Token, ApiError> {
        let (_, sandbox) = self.current(grant, id, usage).await?;
        let expires =
            [Some(expires), grant.login_expires, grant.expires].into_iter().flatten().min();
        let revocations = Some(sandbox.revocations);
        self.seal(grant, Confinement { ports, expires, revocations, ..all_of(grant, id, &sandbox) })
    }

    /// The token that comes with an endpoint.
    pub fn for_endpoint(
        &self,
        grant: &Grant,
        (id, port): (&str, u16),
        sandbox: &Sandbox,
    ) -> Result<Token, ApiError> {
        self.seal(grant, Confinement { ports: Some(vec![port]), ..all_of(grant, id, sandbox) })
    }

    /// Completes when a minted token expires or is revoked.
    pub async fn ended(&self, token: &Confinement, usage: &Usage) {
        let Confinement { namespace, sandbox_id, expires, .. } = token;
        let locator = &self.locator;
        let revoked = async {
            loop {
                match locator.seen(namespace, sandbox_id) {
                    Some(sandbox) if token.holds_for(&sandbox) => sandbox.revoked.cancelled().await,
                    Some(_) => return,
                    None => {
                        sleep(POLL).await;
                        let found = usage.look_up(locator.named(namespace, sandbox_id)).await;
                        let holds = |found: Metadata| token.holds_for(&Sandbox::of(&found));
                        if found.is_ok_and(|found| !found.is_some_and(holds)) {
                            return;
                        }
                    }
                }
            }
        };
        let left =
            expires.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let _ = timeout(left.unwrap_or(Duration::MAX), revoked).await;
    }

    fn seal(&self, grant: &Grant, opens: Confinement) -> Result<Token, ApiError> {
        let text = self.keys.mint(&opens, &grant.principal, &self.directory.get());
        Ok(Token {
            text: text.ok_or(ApiError::NotConfigured("There is no valid token key."))?,
            opens,
        })
    }

    /// Asks the API server, since a token that missed the last revocation would never work.
    async fn current(
        &self,
        grant: &Grant,
        id: &str,
        usage: &Usage,
    ) -> Result<(Metadata, Sandbox), ApiError> {
        let found = usage.look_up(self.locator.named(grant.tenant.namespace.as_str(), id)).await?;
        let found = found.map(|metadata| (Sandbox::of(&metadata), metadata));
        let found = found.filter(|(sandbox, _)| !is_left_behind(sandbox, &grant.tenant));
        let (sandbox, metadata) = found.ok_or_else(|| ApiError::NoSuchSandbox(id.into()))?;
        reach::check(grant, id, &sandbox)?;
        Ok((metadata, sandbox))
    }

    /// Returns once this replica refuses the tokens. The write names the version that it read, so
    /// that a slow one cannot lower the count.
    async fn revoke(&self, grant: &Grant, id: &str, usage: &Usage) -> Result<(), ApiError> {
        let namespace = grant.tenant.namespace.as_str();
        let sandboxes = self.locator.collection(Kind::BatchSandbox, namespace);
        for _ in 0..10 {
            let (metadata, sandbox) = self.current(grant, id, usage).await?;
            let count = sandbox.revocations.saturating_add(1);
            let patch = json!({
                "resourceVersion": metadata.resource_version,
                "annotations": { REVOCATIONS_ANNOTATION: count.to_string() },
            });
            let is_written = within_deadline(async {
                match sandboxes.patch_metadata(&metadata.name, patch).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                    outcome => outcome.map(|()| true),
                }
            });
            if is_written.await.map_err(|_| ApiError::ClusterFailed)? {
                let behind =
                    self.locator.seen(namespace, id).filter(|seen| seen.revocations < count);
                if let Some(behind) = behind {
                    let _ = timeout(POLL, behind.revoked.cancelled()).await;
                }
                return Ok(());
            }
        }
        Err(ApiError::ClusterFailed)
    }
}

/// What an endpoint's token for every port would open.
fn all_of(grant: &Grant, id: &str, sandbox: &Sandbox) -> Confinement {
    Confinement {
        token_id: Uuid::new_v4(),
        tenant: grant.tenant.name.to_string(),
        namespace: grant.tenant.namespace.to_string(),
        sandbox_id: id.into(),
        sandbox_uid: sandbox.uid,
        ports: None,
        expires: grant.login_expires,
        revocations: None,
    }
}
