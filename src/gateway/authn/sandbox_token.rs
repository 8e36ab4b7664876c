//! Credentials that open ports of one sandbox, for as long as their maker may.
//!
//! A token is its claims, encrypted and authenticated under a key that all replicas have. So nothing
//! is stored, and its holder learns nothing about the maker or the maker's key.

mod keys;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Instant};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, KeyDigest, TenantNamespace,
    access::{CredentialSource, Principal},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::keys::TokenKeys;
use super::Identity;
use crate::{audit::Auth, gateway::error::ApiError, k8s::Sandbox};

/// It lets secret scanners recognise a token, and has the version of the format. The claims are
/// encoded by position, so any change to their types needs a new version.
pub const PREFIX: &str = "sandgate_sandbox_1_";

pub const ENDED: ApiError = ApiError::InvalidToken(
    "The sandbox token is not valid. It may have expired or been revoked, its sandbox may be gone, \
     or whoever asked for it may have lost access.",
);

/// Whether it has the form of a sandbox token.
pub fn is_one(secret: &[u8]) -> bool {
    secret.starts_with(PREFIX.as_bytes())
}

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
    /// Absent for all.
    pub ports: Option<Vec<u16>>,
    /// No later than the maker's login ends. A key's expiry is in the directory.
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::optional")]
    pub expires: Option<Timestamp>,
    /// How often the sandbox's tokens had been revoked when this one was minted. Absent for one that
    /// came with an endpoint, which an SDK keeps for as long as the sandbox lives.
    pub revocations: Option<u64>,
}

impl Confinement {
    /// Whether somebody asked for it, to hand it on.
    pub fn is_minted(&self) -> bool {
        self.revocations.is_some()
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// A watch that is behind shows fewer revocations than a new token knows of.
    pub fn holds_for(&self, sandbox: &Sandbox) -> bool {
        self.sandbox_uid == sandbox.uid
            && self.revocations.is_none_or(|known| sandbox.revocations <= known)
    }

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
    Key(KeyDigest),
    Issuer { url: String, audience: String, name: String },
    Configuration,
}

impl Maker {
    /// Groups that give no access are left out, since a user may be in hundreds.
    fn of(principal: &Principal, directory: &Directory) -> Self {
        let source = match &principal.source {
            CredentialSource::Key(digest) => MakerSource::Key(*digest),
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
            MakerSource::Key(digest) => CredentialSource::Key(digest),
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

impl TokenKeys {
    /// `None` if there is no key.
    pub(in crate::gateway) fn mint(
        &self,
        opens: &Confinement,
        maker: &Principal,
        directory: &Directory,
    ) -> Option<String> {
        let claims = postcard::to_allocvec(&(opens, Maker::of(maker, directory))).ok()?;
        Some(format!("{PREFIX}{}", BASE64.encode(self.seal(claims, Instant::now())?)))
    }

    /// The maker, confined to what the token opens. Whether the maker still may is decided later, as
    /// for any other credential.
    pub(in crate::gateway) fn verify(
        &self,
        token: &[u8],
        directory: &Directory,
        now: Timestamp,
    ) -> Option<Identity> {
        let claims = self.open(&BASE64.decode(token.strip_prefix(PREFIX.as_bytes())?).ok()?)?;
        let (opens, maker): (Confinement, Maker) = postcard::from_bytes(&claims).ok()?;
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
