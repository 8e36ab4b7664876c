//! Credentials that open one port of one sandbox, for as long as their maker may.
//!
//! A token is its claims, encrypted and authenticated under a key that all replicas derive. So nothing
//! is stored, and its holder learns nothing about the maker or the maker's key.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    error::Unspecified,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, TenantNamespace,
    access::{CredentialSource, Principal},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Identity;
use crate::{audit::Auth, directory::UpstreamSecret, gateway::error::ApiError};

/// It lets secret scanners recognise a token, and has the version of the format.
pub const PREFIX: &str = "sandgate_sandbox_1_";

pub const ENDED: ApiError = ApiError::InvalidToken(
    "The sandbox token is not valid. Its sandbox may be gone, or whoever asked for it may have lost \
     access or have an expired login.",
);

/// What a token opens.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// Names the token in the audit log.
    pub token_id: Uuid,
    pub tenant: String,
    pub namespace: String,
    /// As in a request's path. A later sandbox may get the same id, but never the same uid.
    pub sandbox_id: String,
    pub sandbox_uid: Uuid,
    pub port: u16,
    /// When the maker's login ends. A key's expiry is in the directory.
    pub expires: Option<Timestamp>,
}

impl Confinement {
    pub fn is_in(&self, tenant: &TenantNamespace) -> bool {
        self.tenant == tenant.name.as_str() && self.namespace == tenant.namespace.as_str()
    }
}

/// A [`Principal`], with what it takes to find its source in a later directory.
#[derive(Serialize, Deserialize)]
struct Maker {
    subject: String,
    groups: Vec<String>,
    source: MakerSource,
}

#[derive(Serialize, Deserialize)]
enum MakerSource {
    Key { sha256: String },
    Issuer { url: String, audience: String, name: String },
    Configuration,
}

impl Maker {
    /// Groups that give no access are left out, since a user may be in hundreds.
    fn of(principal: &Principal, directory: &Directory) -> Self {
        let source = match &principal.source {
            CredentialSource::Key(digest) => MakerSource::Key { sha256: digest.to_hex() },
            CredentialSource::Issuer(issuer) => MakerSource::Issuer {
                url: issuer.url.clone(),
                audience: issuer.audience.clone(),
                name: issuer.source(),
            },
            CredentialSource::Configuration => MakerSource::Configuration,
        };
        let groups = principal.groups.iter().filter(|group| directory.has_member_group(group));
        Self { subject: principal.subject.clone(), groups: groups.cloned().collect(), source }
    }

    /// `None` if its issuer is gone.
    fn principal(self, directory: &Directory) -> Option<Principal> {
        let source = match self.source {
            MakerSource::Key { sha256 } => CredentialSource::Key(sha256.parse().ok()?),
            MakerSource::Issuer { url, audience, name } => {
                let mut issuers = directory.issuers_at(&url).iter();
                let same =
                    issuers.find(|issuer| issuer.audience == audience && issuer.source() == name);
                CredentialSource::Issuer(same?.clone())
            }
            MakerSource::Configuration => CredentialSource::Configuration,
        };
        Some(Principal { subject: self.subject, groups: self.groups, source })
    }
}

pub struct SandboxTokens(RandomizedNonceKey);

impl SandboxTokens {
    /// With GCM-SIV, no number of tokens that a tenant asks for makes a repeated nonce harmful.
    pub fn new(secret: &UpstreamSecret) -> Result<Self, Unspecified> {
        RandomizedNonceKey::new(&AES_256_GCM_SIV, secret.sandbox_token_key().as_ref()).map(Self)
    }

    /// `None` only if the system has no random numbers.
    pub fn mint(
        &self,
        opens: &Confinement,
        maker: &Principal,
        directory: &Directory,
    ) -> Option<String> {
        let mut sealed = serde_json::to_vec(&(opens, Maker::of(maker, directory))).ok()?;
        let nonce = self.0.seal_in_place_append_tag(Aad::from(PREFIX), &mut sealed).ok()?;
        Some(format!("{PREFIX}{}", BASE64.encode([&nonce.as_ref()[..], &sealed].concat())))
    }

    /// The maker, confined to what the token opens. Whether the maker still may is decided later, as
    /// for any other credential.
    pub fn verify(&self, token: &[u8], directory: &Directory, now: Timestamp) -> Option<Identity> {
        let mut bytes = BASE64.decode(token.strip_prefix(PREFIX.as_bytes())?).ok()?;
        let (nonce, sealed) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let claims = self.0.open_in_place(nonce, Aad::from(PREFIX), sealed).ok()?;
        let (opens, maker): (Confinement, Maker) = serde_json::from_slice(claims).ok()?;
        if opens.expires.is_some_and(|end| now >= end) {
            return None;
        }
        Some(Identity {
            expires: opens.expires,
            principal: maker.principal(directory)?,
            auth: Auth::SandboxToken,
            confinement: Some(Arc::new(opens)),
        })
    }
}
