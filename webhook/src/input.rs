//! All that a rule may look at.

use std::collections::HashMap;

use jiff::Timestamp;
use sandgate_tenancy::{Directory, Namespace, Policy, TenantNamespace};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Rule, UserInfo, object::Object};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
}

#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    pub mode: Mode,
    pub unmanaged_namespaces: Vec<Namespace>,
    /// The user names of the OpenSandbox servers.
    pub servers: Vec<String>,
    /// The user names of the OpenSandbox controller.
    pub controllers: Vec<String>,
    /// The users and groups that may change what was provisioned.
    pub administrators: Vec<String>,
    /// sandgate's own user, which may too.
    pub own_user: String,
}

impl Default for Settings {
    fn default() -> Self {
        let account = |name| vec![format!("system:serviceaccount:opensandbox-system:{name}")];
        Self {
            mode: Mode::Enforce,
            unmanaged_namespaces: Vec::new(),
            servers: account("opensandbox-server"),
            controllers: account("opensandbox-controller-manager"),
            administrators: vec!["system:masters".into(), "kubeadm:cluster-admins".into()],
            own_user: "system:serviceaccount:sandgate-system:sandgate".into(),
        }
    }
}

impl Settings {
    pub fn enforces(&self, rule: Rule, policy: &Policy) -> bool {
        !rule.can_warn() || (self.mode == Mode::Enforce && !policy.warn.contains(rule))
    }

    pub fn is_administrator(&self, user: &UserInfo) -> bool {
        let mut names = user.groups.iter().chain([&user.username]);
        user.username == self.own_user || names.any(|name| self.administrators.contains(name))
    }
}

/// The ids of the sandboxes that servers have made.
pub trait SandboxIds {
    /// Whether a sandbox outside `namespace` has this id; `None` while that is not known.
    fn is_elsewhere(&self, id: Uuid, namespace: &str) -> Option<bool>;
}

/// The images of the cluster's finished snapshots.
pub trait SnapshotImages {
    /// The namespaces with a snapshot that has this key among its [`crate::snapshot_keys`]; `None`
    /// while that is not known.
    fn namespaces(&self, key: &str) -> Option<Vec<String>>;
}

/// The world outside the review.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub directory: &'a Directory,
    pub settings: &'a Settings,
    /// Absent with no cluster to watch, which turns `duplicate-id` off.
    pub ids: Option<&'a dyn SandboxIds>,
    /// Absent likewise. No snapshot image can then be shown to be the tenant's own.
    pub snapshots: Option<&'a dyn SnapshotImages>,
    /// The uid of each namespace. Absent likewise, and until they are listed.
    pub namespaces: Option<&'a HashMap<String, Uuid>>,
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub struct RuleInput<'a> {
    pub object: Object<'a>,
    /// The stored object, on an update.
    pub old: Option<Object<'a>>,
    pub namespace: &'a str,
    /// The namespace's owner.
    pub tenant: Option<&'a TenantNamespace>,
    pub policy: &'a Policy,
    pub user: &'a UserInfo,
    pub context: Context<'a>,
}

impl RuleInput<'_> {
    pub fn by_server(&self) -> bool {
        self.context.settings.servers.contains(&self.user.username)
    }

    pub fn by_controller(&self) -> bool {
        self.context.settings.controllers.contains(&self.user.username)
    }

    pub fn by_administrator(&self) -> bool {
        self.context.settings.is_administrator(self.user)
    }

    pub fn is_unmanaged(&self) -> bool {
        let unmanaged = &self.context.settings.unmanaged_namespaces;
        unmanaged.iter().any(|namespace| namespace.as_str() == self.namespace)
    }

    pub fn enforces(&self, rule: Rule) -> bool {
        self.context.settings.enforces(rule, self.policy)
    }
}
