//! Everything that a caller can ask for. The gateway's behaviour switches on these.

/// By the API that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The OpenSandbox server does it.
    Lifecycle(LifecycleOperation),
    /// A call to a port of a sandbox. Whatever follows the route's pattern belongs to the sandbox.
    Proxy,
    /// Credentials for one sandbox.
    Tokens(TokenOperation),
    /// A request under `/k8s`.
    Kubernetes,
    /// The shared server ignores the tenant here, so the gateway does it.
    Pool(PoolOperation),
    /// A tenant's admin changes the tenant's own resources.
    Management(ManagementOperation),
    /// About the caller, and no tenant.
    Identity(IdentityOperation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleOperation {
    ListSandboxes,
    CreateSandbox,
    GetSandbox,
    DeleteSandbox,
    PatchMetadata,
    Pause,
    Resume,
    Renew,
    GetEndpoint,
    GetDiagnostics,
    /// The network policy and the credential vault, for which the server calls the sandbox's sidecar.
    CallSidecar,
    ListSnapshots,
    CreateSnapshot,
    GetSnapshot,
    DeleteSnapshot,
    ListTemplates,
    CreateTemplate,
    GetTemplate,
    DeleteTemplate,
    ReportMetrics,
    Health,
    Version,
    GetSigningKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenOperation {
    CreateToken,
    CreatePreview,
    RevokeTokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolOperation {
    List,
    Create,
    Get,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagementOperation {
    ListProjects,
    CreateProject,
    DeleteProject,
    ListMembers,
    Grant,
    Revoke,
    ListKeys,
    CreateKey,
    DeleteKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentityOperation {
    WhoAmI,
    ListIssuers,
    SetDefaultTenant,
}

impl Operation {
    /// Whether it needs no credential.
    pub fn is_public(self) -> bool {
        use LifecycleOperation::{GetSigningKeys, Health, Version};
        matches!(
            self,
            Self::Lifecycle(Health | Version | GetSigningKeys)
                | Self::Identity(IdentityOperation::ListIssuers)
        )
    }

    /// Whether the server may wait for a pod or an image before it responds.
    pub fn is_slow(self) -> bool {
        use LifecycleOperation::{CreateSandbox, CreateSnapshot, CreateTemplate, Pause, Resume};
        matches!(
            self,
            Self::Lifecycle(CreateSandbox | Pause | Resume | CreateSnapshot | CreateTemplate)
        )
    }

    /// Whether it is about what the whole tenant shares, and so is closed to the scope `own`.
    pub fn is_tenant_wide(self) -> bool {
        use LifecycleOperation::{CreateTemplate, DeleteTemplate, GetTemplate, ListTemplates};
        matches!(
            self,
            Self::Lifecycle(ListTemplates | CreateTemplate | GetTemplate | DeleteTemplate)
                | Self::Pool(_)
                | Self::Management(_)
        )
    }

    /// Whether it only removes something, and so must work even while the audit log does not.
    pub fn is_clean_up(self) -> bool {
        use LifecycleOperation::{DeleteSandbox, DeleteSnapshot, DeleteTemplate};
        use ManagementOperation::{DeleteKey, DeleteProject, Revoke};
        matches!(
            self,
            Self::Lifecycle(DeleteSandbox | DeleteSnapshot | DeleteTemplate)
                | Self::Pool(PoolOperation::Delete)
                | Self::Tokens(TokenOperation::RevokeTokens)
                | Self::Management(DeleteProject | Revoke | DeleteKey)
        )
    }
}

impl PartialEq<LifecycleOperation> for Operation {
    fn eq(&self, other: &LifecycleOperation) -> bool {
        *self == Self::Lifecycle(*other)
    }
}
