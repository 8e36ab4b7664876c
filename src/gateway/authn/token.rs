//! Checks an OpenID Connect token against its issuer's keys.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation, dangerous, decode, decode_header, jwk::Jwk,
};
use sandgate_tenancy::access::{CredentialSource, Issuer};
use serde_json::Value;

use super::{Identity, named};
use crate::{audit::Auth, gateway::error::ApiError};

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
) -> Result<Identity, ApiError> {
    let refuse = ApiError::InvalidToken;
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
        let principal =
            named(&issuer.source(), user, groups, CredentialSource::Issuer(issuer.clone()));
        Ok(Identity::new(principal.ok_or(refuse("The token names no user."))?, Auth::Oidc))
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

#[cfg(test)]
mod tests {
    use aws_lc_rs::{
        hmac,
        signature::{Ed25519KeyPair, KeyPair},
    };
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
    use serde_json::json;

    use super::*;

    const NOW: i64 = 1_000_000;

    fn key_pair(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn public_key() -> Value {
        let x = BASE64.encode(key_pair(1).public_key());
        json!({ "kty": "OKP", "crv": "Ed25519", "kid": "one", "x": x })
    }

    /// A valid token's claims with these `changes`.
    fn token(header: Value, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
        let mut claims =
            json!({ "iss": "https://id.test", "aud": "us", "sub": "ann", "exp": NOW + 1 });
        json_patch::merge(&mut claims, &changes);
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
    }

    fn signed_by(seed: u8, header: Value, changes: Value) -> String {
        token(header, changes, |text| key_pair(seed).sign(text).as_ref().to_vec())
    }

    fn check(token: &str, key: Value, user_claim: &str) -> Result<(String, Vec<String>), String> {
        let issuer = json!({ "name": "corp", "url": "https://id.test", "audience": "us", "user_claim": user_claim });
        let issuer = Arc::new(serde_json::from_value(issuer).unwrap());
        let (keys, now) =
            ([serde_json::from_value(key).unwrap()], Timestamp::from_second(NOW).unwrap());
        let identity =
            verify(token.as_bytes(), &keys, &issuer, now).map_err(|error| error.to_string())?;
        Ok((identity.principal.subject, identity.principal.groups))
    }

    fn with_claims(changes: Value, user_claim: &str) -> Result<(String, Vec<String>), String> {
        check(&signed_by(1, json!({ "alg": "EdDSA" }), changes), public_key(), user_claim)
    }

    #[test]
    fn names_start_with_the_issuers() {
        let changes = json!({ "aud": ["them", "us"], "groups": ["staff", 7], "nbf": NOW + 60 });
        assert_eq!(with_claims(changes, "sub"), Ok(("corp:ann".into(), vec!["corp:staff".into()])));
    }

    #[test]
    fn each_claim_is_checked() {
        for (changes, reason) in [
            (json!({ "iss": "https://id.test/" }), "audience"),
            (json!({ "aud": "them" }), "audience"),
            (json!({ "aud": null }), "audience"),
            (json!({ "exp": NOW }), "expired"),
            (json!({ "exp": null }), "no expiry"),
            (json!({ "nbf": NOW + 61 }), "not valid yet"),
            (json!({ "sub": "" }), "no user"),
        ] {
            assert!(with_claims(changes.clone(), "sub").unwrap_err().contains(reason), "{changes}");
        }
    }

    #[test]
    fn an_email_address_counts_only_if_it_is_verified() {
        let email = |verified| {
            with_claims(json!({ "email": "a@b.test", "email_verified": verified }), "email")
        };
        assert_eq!(email(json!(true)).unwrap().0, "corp:a@b.test");
        for verified in [json!(false), json!("true"), Value::Null] {
            assert!(email(verified).unwrap_err().contains("not verified"));
        }
    }

    #[test]
    fn only_the_named_public_key_makes_a_signature_valid() {
        let named = |kid| json!({ "alg": "EdDSA", "kid": kid });
        assert!(check(&signed_by(1, named("one"), json!({})), public_key(), "sub").is_ok());
        let with_secret = |secret: &[u8]| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
            token(json!({ "alg": "HS256" }), json!({}), |text| {
                hmac::sign(&key, text).as_ref().to_vec()
            })
        };
        for (token, key) in [
            (signed_by(2, named("one"), json!({})), public_key()),
            (signed_by(1, named("two"), json!({})), public_key()),
            (token(json!({ "alg": "none" }), json!({}), |_| Vec::new()), public_key()),
            (with_secret(key_pair(1).public_key().as_ref()), public_key()),
            (with_secret(b"secret"), json!({ "kty": "oct", "k": BASE64.encode("secret") })),
        ] {
            assert!(check(&token, key, "sub").unwrap_err().contains("signature"), "{token}");
        }
    }
}
