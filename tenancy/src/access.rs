//! Who may act for a tenant, and how far.
//!
//! A user's or a group's name starts with its source and a colon, and only that source can make such
//! a name. So names from different issuers and methods cannot collide.

use std::{fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invitation, KeyDigest, TenantName};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    View,
    Edit,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Edit => "edit",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named =
            [Self::View, Self::Edit, Self::Admin].into_iter().find(|role| role.as_str() == text);
        named.ok_or(r#"no such role; write "view", "edit" or "admin""#)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

// Whose sandboxes and snapshots a role is for. A doc comment would become the CRDs' description.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Own,
    #[default]
    Tenant,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Own => "own",
            Self::Tenant => "tenant",
        }
    }

    /// The default, if none is given.
    pub fn for_role(given: Option<Self>, role: Role) -> Result<Self, &'static str> {
        match (given, role) {
            (Some(Self::Own), Role::Admin) => Err(ADMIN_HAS_ALL),
            _ => Ok(given.unwrap_or_default()),
        }
    }
}

pub const ADMIN_HAS_ALL: &str =
    "an admin can give itself any access, so the scope own goes only with the role view or edit";

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = [Self::Own, Self::Tenant].into_iter().find(|scope| scope.as_str() == text);
        named.ok_or(r#"no such scope; write "own" or "tenant""#)
    }
}

#[derive(Clone, Debug)]
pub struct Key {
    pub digest: KeyDigest,
    /// Names the key in the audit log without revealing anything about it.
    pub subject: String,
    pub role: Role,
    pub scope: Scope,
    pub expires: Option<Timestamp>,
    /// It is among `api_keys`, so a server that reads the same file knows it.
    pub known_to_server: bool,
}

/// The sources of names that are no issuer.
pub const CERTIFICATE: &str = "cert";
pub const FRONT_PROXY: &str = "proxy";
const RESERVED_SOURCES: [&str; 4] = [CERTIFICATE, FRONT_PROXY, "key", "system"];
pub const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    User(String),
    Group(String),
}

impl Subject {
    /// `field` is `user`, `group` or `service_account`.
    pub fn of(field: &str, name: &str, tenant: &TenantName) -> Result<Self, &'static str> {
        if field == "service_account" {
            let valid = |(namespace, name): &(&str, &str)| {
                namespace.parse::<crate::Namespace>().is_ok()
                    && !name.is_empty()
                    && !name.contains([':', '/'])
            };
            let (namespace, name) =
                name.split_once('/').filter(valid).ok_or(r#"write it like "namespace/name""#)?;
            return Ok(Self::User(format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}")));
        }
        let fix = r#"start the name with its source: an issuer's name, `cert` or `proxy`, as in "corp:ann""#;
        let parts =
            name.split_once(':').filter(|(_, rest)| !rest.is_empty() && rest.trim() == *rest);
        let (source, _) = parts.ok_or(fix)?;
        match source.split_once('/') {
            Some((owner, _)) if owner != tenant.as_str() => {
                Err("this issuer is another tenant's, and cannot vouch here")
            }
            None if matches!(source, "key" | "system") => Err(fix),
            _ if field == "group" => Ok(Self::Group(name.into())),
            _ => Ok(Self::User(name.into())),
        }
    }

    pub fn source(&self) -> &str {
        let (Self::User(name) | Self::Group(name)) = self;
        name.split(':').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub subject: Subject,
    pub role: Role,
    pub scope: Scope,
    /// Present if the tenant's own admin let it in, and absent if the operator did.
    pub invitation: Option<Arc<Invitation>>,
    pub expires: Option<Timestamp>,
}

impl Member {
    /// One that the operator has listed in the tenant's own entry.
    pub fn listed(subject: Subject, role: Role, scope: Scope) -> Self {
        Self { subject, role, scope, invitation: None, expires: None }
    }
}

/// An OpenID Connect provider whose tokens are believed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Issuer {
    /// What its users' names start with. For a tenant's own issuer, they are TENANT/NAME:USER.
    #[schemars(with = "crate::Namespace")]
    pub name: String,
    /// Exactly as in its tokens.
    pub url: String,
    /// The client id.
    pub audience: String,
    /// By default, sub.
    #[serde(default = "sub")]
    pub user_claim: String,
    /// By default, groups.
    #[serde(default = "groups")]
    pub groups_claim: String,
    /// What `sandgate login` asks for, beside `openid` and `offline_access`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The one tenant that it may vouch for.
    #[serde(skip)]
    pub tenant: Option<TenantName>,
}

fn sub() -> String {
    "sub".into()
}

fn groups() -> String {
    "groups".into()
}

impl Issuer {
    pub const FIELDS: &[&str] =
        &["name", "url", "audience", "user_claim", "groups_claim", "scopes"];

    pub fn check(&self) -> Result<(), &'static str> {
        if self.name.parse::<TenantName>().is_err() || RESERVED_SOURCES.contains(&&*self.name) {
            return Err(
                "name the issuer with letters, digits and `-`, and not cert, proxy, key or system",
            );
        }
        if !is_safe_url(&self.url) || self.url.contains(['?', '#']) {
            return Err("`url` must be the issuer's https:// address, exactly as in its tokens");
        }
        if self.audience.is_empty() {
            Err("`audience` is empty; give the client id")
        } else {
            Ok(())
        }
    }

    /// What the names of its users and groups start with.
    pub fn source(&self) -> String {
        self.tenant
            .as_ref()
            .map_or_else(|| self.name.clone(), |tenant| format!("{tenant}/{}", self.name))
    }

    /// A token must lead to one issuer, and a name too.
    pub fn clashes_with(&self, other: &Self) -> bool {
        (&self.url, &self.audience) == (&other.url, &other.audience)
            || (&self.tenant, &self.name) == (&other.tenant, &other.name)
    }
}

/// Whether keys and tokens may travel to or from this URL.
pub fn is_safe_url(url: &str) -> bool {
    let Ok(uri) = url.parse::<http::Uri>() else { return false };
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost"
        || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
    let bare = uri.authority().is_some_and(|authority| !authority.as_str().contains('@'));
    bare && (uri.scheme_str() == Some("https") || (uri.scheme_str() == Some("http") && loopback))
}

/// What every method of authentication ends in.
#[derive(Clone, Debug)]
pub struct Principal {
    pub subject: String,
    pub groups: Vec<String>,
    pub source: CredentialSource,
}

/// What the directory must still hold for the principal to count.
#[derive(Clone, Debug)]
pub enum CredentialSource {
    Key(KeyDigest),
    Issuer(Arc<Issuer>),
    /// A certificate, the front proxy or the API server.
    Configuration,
}
