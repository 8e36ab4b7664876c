//! Checks an OpenID Connect token against its issuer's keys.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation, dangerous, decode, decode_header, jwk::Jwk,
};
use sandgate_tenancy::access::{Basis, Issuer};
use serde_json::Value;

use super::{Identity, named};
use crate::{audit::Auth, gateway::refusal::Refusal};

/// For an issuer whose clock is ahead of ours. Expiry gets none.
const SKEW: SignedDuration = SignedDuration::from_secs(60);

/// A token should say which key signed it. One that does not may meet an old key and a new one.
const MOST_TRIES: usize = 2;

pub struct Claims(Value);

impl Claims {
    pub fn unverified(token: &[u8]) -> Option<Self> {
        dangerous::insecure_decode_claims(token).ok().map(Self)
    }

    pub fn text(&self, claim: &str) -> Option<&str> {
        self.0[claim].as_str()
    }

    /// A claim that is one string, or a list of them.
    fn texts(&self, claim: &str) -> impl Iterator<Item = &str> {
        let value = &self.0[claim];
        value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
    }

    pub fn is_for(&self, audience: &str) -> bool {
        self.texts("aud").any(|named| named == audience)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.time("exp")
    }

    fn time(&self, claim: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.0[claim].as_f64()? as i64).ok()
    }
}

pub fn verify(
    token: &[u8],
    keys: &[Jwk],
    issuer: &Arc<Issuer>,
    now: Timestamp,
) -> Result<Identity, Refusal> {
    let refuse = Refusal::InvalidToken;
    let claims = signed_claims(token, keys)
        .ok_or(refuse("The token's signature or algorithm is not valid."))?;
    let user = claims.text(&issuer.user_claim).unwrap_or_default();
    if claims.text("iss") != Some(&issuer.url) || !claims.is_for(&issuer.audience) {
        Err(refuse("The token is not for this audience."))
    } else if claims.expires().is_none_or(|end| now >= end) {
        Err(refuse("The token has expired, or has no expiry."))
    } else if claims.time("nbf").is_some_and(|start| start > now + SKEW) {
        Err(refuse("The token is not valid yet."))
    } else if issuer.user_claim == "email" && claims.0["email_verified"] != true {
        Err(refuse("The token's email address is not verified."))
    } else {
        let groups = claims.texts(&issuer.groups_claim);
        let principal = named(&issuer.source(), user, groups, Basis::Issuer(issuer.clone()));
        Ok(Identity {
            principal: principal.ok_or(refuse("The token names no user."))?,
            auth: Auth::Oidc,
        })
    }
}

/// The algorithm must be the key's. A shared secret never counts: the key set is public.
fn signed_claims(token: &[u8], keys: &[Jwk]) -> Option<Claims> {
    let header = decode_header(token).ok()?;
    let mut validation = Validation::new(header.alg);
    (validation.validate_exp, validation.validate_aud) = (false, false);
    validation.required_spec_claims.clear();
    let fits = |key: &&Jwk| {
        let algorithm = key.common.key_algorithm.map(|named| named.to_string().parse().ok());
        header.kid.as_ref().is_none_or(|id| key.common.key_id.as_ref() == Some(id))
            && algorithm.is_none_or(|named| named == Some(header.alg))
    };
    let keys = keys.iter().filter(fits).filter_map(|key| DecodingKey::from_jwk(key).ok());
    let public = keys.filter(|key| key.family() != AlgorithmFamily::Hmac);
    public
        .take(MOST_TRIES)
        .find_map(|key| decode(token, &key, &validation).ok())
        .map(|token| Claims(token.claims))
}
