//! Who is calling. Every method ends in a [`Principal`].

mod cache;
mod jwks;
pub mod sandbox_token;
mod service_account;
mod token;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use jiff::{SignedDuration, Timestamp};
use sandgate_tenancy::{
    Directory, KeyDigest,
    access::{CERTIFICATE, CredentialSource, FRONT_PROXY, Principal},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use self::{
    cache::{Cache, Verdict},
    jwks::KeySets,
    sandbox_token::{Confinement, ENDED, TokenKeys},
    service_account::Reviewer,
    token::Claims,
};
use super::{
    error::ApiError,
    headers::API_KEY,
    limits::{RateByAddress, within_deadline},
    preview::Preview,
    upstream::locate::Locator,
};
use crate::{
    audit::Auth,
    config,
    k8s::Sandbox,
    net::{Peer, oidc, tls::Subject},
};

const REMOTE_USER: HeaderName = HeaderName::from_static("x-remote-user");
const REMOTE_GROUP: HeaderName = HeaderName::from_static("x-remote-group");

/// The front proxy does not say how long its user's login lasts.
const FRONT_PROXY_LOGIN: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone)]
pub struct Identity {
    pub principal: Principal,
    pub auth: Auth,
    /// When the credential that was presented ends. A key's expiry is in the directory.
    pub expires: Option<Timestamp>,
    /// Present for a sandbox token, which gives only this part of the principal's access.
    pub confinement: Option<Arc<Confinement>>,
}

impl Identity {
    pub fn new(principal: Principal, auth: Auth) -> Self {
        Self { principal, auth, expires: None, confinement: None }
    }

    fn until(self, expires: Option<Timestamp>) -> Self {
        Self { expires, ..self }
    }
}

pub struct Authenticator {
    config: config::Authentication,
    key_sets: KeySets,
    reviewer: Option<Reviewer>,
    sandbox_tokens: Option<(Arc<TokenKeys>, Locator)>,
    /// Apart, so that wrong tokens cannot crowd out right ones.
    accepted: Cache,
    refused: Cache,
    slow_queue: Mutex<()>,
    token_reviews: RateByAddress,
    sandbox_lookups: RateByAddress,
    signature_checks: RateByAddress,
}

impl Authenticator {
    pub fn new(
        config: config::Authentication,
        cluster: Option<kube::Client>,
        sandbox_tokens: Option<(Arc<TokenKeys>, Locator)>,
    ) -> reqwest::Result<Self> {
        let audience = config.service_account_audience.clone();
        Ok(Self {
            key_sets: KeySets::new(oidc::client(config.issuer_tls.clone())?),
            reviewer: cluster.map(|client| Reviewer { client, audience }),
            sandbox_tokens,
            accepted: Cache::default(),
            refused: Cache::default(),
            slow_queue: Mutex::default(),
            token_reviews: RateByAddress::default(),
            sandbox_lookups: RateByAddress::default(),
            signature_checks: RateByAddress::default(),
            config,
        })
    }

    /// The first credential that is there decides. A wrong one never falls back on another.
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Identity, ApiError> {
        // A connection can outlive its certificate.
        let client = peer.client.as_ref().filter(|client| now.as_second() <= client.expires);
        let signed =
            |by: Option<usize>| client.filter(|client| by.is_some_and(|at| client.signed_by[at]));
        let proxy = signed(self.config.proxy_authority)
            .filter(|client| self.config.proxy_names.contains(&client.common_name));
        if proxy.is_some() && headers.contains_key(REMOTE_USER) {
            return Ok(from_front_proxy(headers)?.until(Some(now + FRONT_PROXY_LOGIN)));
        }
        let Some(secret) = presented(headers)? else {
            let user = signed(self.config.users_authority).filter(|_| proxy.is_none());
            return user.and_then(from_certificate).ok_or(ApiError::MissingKey);
        };
        if sandbox_token::is_one(secret) {
            return self.sandbox_token(secret, peer, directory, now).await;
        }
        let digest = KeyDigest::of(secret);
        match directory.credential(&digest).map(|credential| &credential.key) {
            Some(key) if key.expires.is_some_and(|end| now >= end) => {
                Err(ApiError::InvalidToken("The API key has expired."))
            }
            Some(key) => {
                let principal = Principal {
                    subject: key.subject.clone(),
                    groups: Vec::new(),
                    source: CredentialSource::Key(digest),
                };
                Ok(Identity::new(principal, Auth::ApiKey))
            }
            None => match self.recall(&digest, now) {
                Some(known) => known,
                None => self.token(secret, digest, peer, directory, now).await,
            },
        }
    }

    /// On a preview's origin, only a token for that port of that sandbox counts.
    pub async fn identify_visitor(
        &self,
        preview: &Preview,
        headers: &HeaderMap,
        peer: &Peer,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Identity, ApiError> {
        let identity = self.sandbox_token(preview.token(headers)?, peer, directory, now).await?;
        let fits = identity.confinement.as_ref().is_some_and(|token| preview.is_opened_by(token));
        fits.then_some(identity).ok_or(ApiError::Confined)
    }

    /// The token's own claims, not yet believed, only choose who is to check it.
    async fn token(
        &self,
        token: &[u8],
        digest: KeyDigest,
        peer: &Peer,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Identity, ApiError> {
        let claims = Claims::unverified(token).ok_or(ApiError::InvalidKey)?;
        let issuers = directory.issuers_at(claims.text("iss").unwrap_or_default());
        let verdict =
            if let Some(issuer) = issuers.iter().find(|issuer| claims.is_for(&issuer.audience)) {
                let keys = self.key_sets.for_token(&issuer.url, token).await?;
                self.paced(peer, || token::verify(token, &keys, issuer, now)).await
            } else if let Some(reviewer) =
                self.reviewer.as_ref().filter(|reviewer| reviewer.might_accept(&claims))
            {
                self.token_reviews.admit(peer.remote.ip())?;
                reviewer.review(token).await?
            } else {
                return Err(ApiError::InvalidToken(
                    "The token is not from a known issuer, or not for this audience.",
                ));
            };
        self.remember(digest, verdict.map(|identity| identity.until(claims.expires())), now)
    }

    /// A token ends with its sandbox. Otherwise its holder could go on using up the tenant's limits.
    async fn sandbox_token(
        &self,
        token: &[u8],
        peer: &Peer,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Identity, ApiError> {
        let (tokens, locator) = self.sandbox_tokens.as_ref().ok_or(ENDED)?;
        let identity = tokens.verify(token, directory, now).ok_or(ENDED)?;
        let opens = identity.confinement.clone().ok_or(ENDED)?;
        if let Some(sandbox) = locator.seen(&opens.namespace, &opens.sandbox_id) {
            return opens.holds_for(&sandbox).then_some(identity).ok_or(ENDED);
        }
        // What is remembered here only spares a look-up. A call to the sandbox is checked again.
        let digest = KeyDigest::of(token);
        if let Some(known) = self.recall(&digest, now) {
            return known;
        }
        self.sandbox_lookups.admit(peer.remote.ip())?;
        let found = within_deadline(locator.named(&opens.namespace, &opens.sandbox_id)).await?;
        let holds = found.is_some_and(|found| opens.holds_for(&Sandbox::of(&found)));
        self.remember(digest, holds.then_some(identity).ok_or(ENDED), now)
    }

    fn recall(&self, token: &KeyDigest, now: Timestamp) -> Option<Verdict> {
        self.accepted.get(token, now).or_else(|| self.refused.get(token, now))
    }

    fn remember(&self, token: KeyDigest, verdict: Verdict, now: Timestamp) -> Verdict {
        match &verdict {
            Ok(identity) => self.accepted.insert(token, &verdict, identity.expires, now),
            Err(_) => self.refused.insert(token, &verdict, None, now),
        }
        verdict
    }

    /// Addresses that are over their allowance share a quarter of a core. They are not refused, since
    /// behind a proxy everybody has the same one.
    async fn paced<T>(&self, peer: &Peer, check: impl FnOnce() -> T) -> T {
        if self.signature_checks.admit(peer.remote.ip()).is_ok() {
            return check();
        }
        let _turn = self.slow_queue.lock().await;
        let (began, verdict) = (Instant::now(), check());
        sleep(began.elapsed() * 3).await;
        verdict
    }
}

/// The key header wins over `Authorization`, which a caller may have set for something else.
pub fn presented(headers: &HeaderMap) -> Result<Option<&[u8]>, ApiError> {
    // An SDK sends an endpoint's token beside a key whose header its user spelled another way, and
    // `fetch` joins the two. The token gives less, so it is safe to take.
    let values = headers.get_all(API_KEY).into_iter();
    let parts = values
        .filter_map(|value| str::from_utf8(value.as_bytes()).ok())
        .flat_map(|value| value.split(','))
        .map(str::as_bytes);
    let mut tokens = parts.map(<[u8]>::trim_ascii).filter(|part| sandbox_token::is_one(part));
    if let (Some(token), None) = (tokens.next(), tokens.next()) {
        return Ok(Some(token));
    }
    match single(headers, API_KEY)?.filter(|key| !key.is_empty()) {
        Some(key) => Ok(Some(key.as_bytes())),
        None => Ok(single(headers, AUTHORIZATION)?.and_then(bearer)),
    }
}

/// Two values are refused, since two hops could each pick a different one.
fn single(headers: &HeaderMap, name: HeaderName) -> Result<Option<&HeaderValue>, ApiError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(ApiError::InvalidKey),
    }
}

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
    let token = token.trim_ascii();
    (scheme.eq_ignore_ascii_case(b"bearer ") && !token.is_empty()).then_some(token)
}

fn from_certificate(subject: &Subject) -> Option<Identity> {
    let groups = subject.organisations.iter().map(String::as_str);
    let principal =
        named(CERTIFICATE, &subject.common_name, groups, CredentialSource::Configuration)?;
    let expires = Timestamp::from_second(subject.expires).ok();
    Some(Identity::new(principal, Auth::Certificate).until(expires))
}

fn from_front_proxy(headers: &HeaderMap) -> Result<Identity, ApiError> {
    fn text(value: &HeaderValue) -> Option<&str> {
        str::from_utf8(value.as_bytes()).ok()
    }
    let user = single(headers, REMOTE_USER)?.and_then(text).unwrap_or_default();
    let groups = headers.get_all(REMOTE_GROUP).iter().filter_map(text);
    let principal = named(FRONT_PROXY, user, groups, CredentialSource::Configuration)
        .ok_or(ApiError::MissingKey)?;
    Ok(Identity::new(principal, Auth::FrontProxy))
}

fn named<'a>(
    prefix: &str,
    user: &str,
    groups: impl Iterator<Item = &'a str>,
    source: CredentialSource,
) -> Option<Principal> {
    let groups = groups.map(|group| format!("{prefix}:{group}")).collect();
    (!user.is_empty()).then(|| Principal { subject: format!("{prefix}:{user}"), groups, source })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::testing::headers;

    #[test]
    fn one_credential_is_read_and_the_key_header_wins() {
        let (key, bearer) = ("open-sandbox-api-key", "authorization");
        for (fields, expected) in [
            (&[(key, "k"), (bearer, "Bearer t")][..], Ok(Some("k"))),
            (&[(key, ""), (bearer, "bEARER  t ")], Ok(Some("t"))),
            (&[(bearer, "Basic t")], Ok(None)),
            (&[(bearer, "Bearer ")], Ok(None)),
            (&[(key, "k"), (key, "sandgate_sandbox_1_t")], Ok(Some("sandgate_sandbox_1_t"))),
            (&[(key, "k, sandgate_sandbox_1_t")], Ok(Some("sandgate_sandbox_1_t"))),
            (&[(key, "k,l")], Ok(Some("k,l"))),
            (&[(key, "k"), (key, "k")], Err(ApiError::InvalidKey)),
            (&[(bearer, "Bearer t"), (bearer, "Bearer u")], Err(ApiError::InvalidKey)),
        ] {
            let expected = expected.map(|secret| secret.map(str::as_bytes));
            assert_eq!(presented(&headers(fields)), expected, "{fields:?}");
        }
    }

    #[test]
    fn the_front_proxy_names_one_user_and_cannot_pass_for_another_source() {
        let (user, group) = ("x-remote-user", "x-remote-group");
        let identify = |fields: &[_]| from_front_proxy(&headers(fields));
        let principal =
            identify(&[(user, "cert:ann"), (group, "system:masters")]).unwrap().principal;
        assert_eq!(principal.subject, "proxy:cert:ann");
        assert_eq!(principal.groups, ["proxy:system:masters"]);
        assert_eq!(identify(&[(user, "")]).err(), Some(ApiError::MissingKey));
        assert_eq!(identify(&[(user, "ann"), (user, "bob")]).err(), Some(ApiError::InvalidKey));
    }
}
