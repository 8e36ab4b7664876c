//! Which of a caller's namespaces a request is for.

use http::HeaderMap;
use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, Maker, NamespaceAccess, Precedence, TenantName,
    access::{CredentialSource, Principal, Role},
};
use serde_json::{Value, json};

use crate::gateway::{
    authn::{Identity, sandbox_token},
    error::ApiError,
};

const TENANT: &str = "x-sandgate-tenant";
const PROJECT: &str = "x-sandgate-project";
const NAMESPACE: &str = "x-sandgate-namespace";

/// A message names no more choices than this.
const MAX_CHOICES: usize = 20;

pub struct Caller {
    pub identity: Identity,
    pub accesses: Vec<NamespaceAccess>,
}

/// That a subject uses these invitations.
pub struct Acceptance<'a> {
    pub memberships: Vec<&'a str>,
    pub subject: &'a str,
    pub as_default: bool,
}

impl Caller {
    pub fn new(identity: Identity, directory: &Directory, now: Timestamp) -> Self {
        let mut accesses = directory.accesses(&identity.principal, now);
        if let Some(confinement) = &identity.confinement {
            accesses
                .retain(|access| confinement.is_in(&access.tenant) && access.role >= Role::Edit);
            // Its holder accepts no invitation for its maker.
            accesses.iter_mut().for_each(|access| access.precedence = Precedence::Granted);
        }
        Self { accesses, identity }
    }

    /// A sandbox token whose maker has lost access is no credential at all.
    pub fn unless_ended(self) -> Result<Self, ApiError> {
        let has_ended = self.identity.confinement.is_some() && self.accesses.is_empty();
        if has_ended { Err(sandbox_token::ENDED) } else { Ok(self) }
    }

    /// For a request that is for no namespace in particular: where the caller's calls land by default,
    /// or else the first of the choices.
    pub fn default_access(&self) -> Option<&NamespaceAccess> {
        self.choose(&HeaderMap::new(), None).ok().or_else(|| foremost(self.accesses.iter()))
    }

    /// What a call in `access` accepts. The first one that a caller uses becomes its default.
    pub fn accepts<'a>(&'a self, access: &'a NamespaceAccess) -> Option<Acceptance<'a>> {
        let as_default =
            || self.accesses.iter().all(|access| access.precedence == Precedence::Invited);
        let is_new = access.precedence == Precedence::Invited;
        is_new.then(|| Some(Acceptance { as_default: as_default(), ..self.as_default(access)? }))?
    }

    /// What makes `access` the default. `None` if there is nowhere to note that.
    pub fn as_default<'a>(&'a self, access: &'a NamespaceAccess) -> Option<Acceptance<'a>> {
        let Principal { subject, source, .. } = &self.identity.principal;
        // A tenant's own issuer can make up any number of users, and they have no other tenant.
        let is_bound =
            matches!(source, CredentialSource::Issuer(issuer) if issuer.tenant.is_some());
        let open = access
            .invitations
            .iter()
            .filter(|invitation| !is_bound && invitation.has_room_for(subject));
        let memberships: Vec<_> = open.map(|invitation| invitation.membership.as_str()).collect();
        (!memberships.is_empty()).then_some(Acceptance { memberships, subject, as_default: true })
    }

    /// The name of its tenant, if it has exactly one.
    pub fn only_tenant(&self) -> Option<&TenantName> {
        let mut names = self.accesses.iter().map(|access| &access.tenant.name);
        names.next().filter(|first| names.all(|name| name == *first))
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.accesses.iter().any(|access| access.tenant.namespace.as_str() == namespace)
    }

    /// Headers and the path only ever narrow the caller's own namespaces. What is another's and what does
    /// not exist are therefore refused alike.
    pub fn choose(
        &self,
        headers: &HeaderMap,
        in_path: Option<&str>,
    ) -> Result<&NamespaceAccess, ApiError> {
        let picks = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-sandgate-"));
        let picks: Vec<_> = picks.collect();
        let all = |wanted: &str, value: &str| {
            picks.iter().all(|(name, given)| name.as_str() != wanted || *given == value)
        };
        let fits = |access: &&NamespaceAccess| {
            let tenant = &access.tenant;
            all(TENANT, tenant.name.as_str())
                && all(NAMESPACE, tenant.namespace.as_str())
                && all(PROJECT, tenant.project.as_ref().map_or("", |project| &project.name))
                && in_path.is_none_or(|namespace| namespace == tenant.namespace.as_str())
        };
        let mut fitting: Vec<_> = self.accesses.iter().filter(fits).collect();
        // Any tenant's admin can invite anybody, so an invitation must not move calls that work already.
        if let Some(first) = foremost(fitting.iter().copied()) {
            fitting.retain(|access| access.precedence == first.precedence);
        }
        // A tenant's own namespace goes before its projects.
        let is_project_of = |access: &NamespaceAccess, home: &NamespaceAccess| {
            access
                .tenant
                .project
                .as_ref()
                .is_some_and(|project| project.home == home.tenant.namespace)
        };
        let home = fitting.iter().find(|access| access.tenant.project.is_none());
        match (fitting.as_slice(), home) {
            ([], _) if self.accesses.is_empty() => Err(ApiError::NoTenant),
            ([], _) => Err(ApiError::ForeignTenant),
            ([only], _) => Ok(only),
            (_, Some(home))
                if fitting.iter().filter(|access| !is_project_of(access, home)).count() == 1 =>
            {
                Ok(home)
            }
            _ => {
                let choice = |access: &&NamespaceAccess| {
                    format!("tenant {} (namespace {})", access.tenant.name, access.tenant.namespace)
                };
                let choices: Vec<_> = fitting.iter().take(MAX_CHOICES).map(choice).collect();
                Err(ApiError::Ambiguous(choices.join(", ")))
            }
        }
    }

    pub fn describe(&self) -> Value {
        let namespace = |NamespaceAccess { tenant, role, scope, .. }: &NamespaceAccess| json!({ "name": tenant.namespace, "project": tenant.project.as_ref().map(|project| &project.name), "role": role, "scope": scope });
        let tenants = self.accesses.chunk_by(|one, other| one.tenant.name == other.tenant.name).map(|accesses| {
            json!({ "name": accesses[0].tenant.name, "namespaces": accesses.iter().map(namespace).collect::<Vec<_>>() })
        });
        let Identity { principal, auth, .. } = &self.identity;
        json!({ "subject": *principal.subject, "maker": Maker::of(&principal.subject).as_str(), "auth": auth, "groups": principal.groups, "tenants": tenants.collect::<Vec<_>>() })
    }
}

fn foremost<'a>(
    accesses: impl Iterator<Item = &'a NamespaceAccess>,
) -> Option<&'a NamespaceAccess> {
    accesses.min_by_key(|access| access.precedence)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sandgate_tenancy::{
        acceptance_annotation,
        resources::{Object, Objects, resolve},
    };
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::audit::Auth;

    const EARLY: &str = "2026-01-01T00:00:00Z";

    /// `spec["accepted"]` is the value of ann's annotation.
    fn object<Spec: DeserializeOwned>(name: &str, spec: Value) -> Arc<Object<Spec>> {
        let accepted =
            spec.get("accepted").map(|at| (acceptance_annotation("corp:ann"), at.clone()));
        let annotations = Value::from_iter(accepted);
        let metadata = json!({ "name": name, "uid": name, "annotations": annotations });
        let object = json!({ "metadata": metadata, "spec": spec, "status": { "namespace": name } });
        Arc::new(serde_json::from_value(object).unwrap())
    }

    /// Tenants `a` and `z`, and `z`'s project `web`. The memberships are made in this order.
    fn ann(memberships: &[Value]) -> Caller {
        let membership = |(index, spec): (usize, &Value)| {
            let mut all = json!({ "user": "corp:ann", "role": "edit" });
            json_patch::merge(&mut all, spec);
            object(&format!("m{index}"), all)
        };
        let objects = Objects {
            tenants: vec![object("a", json!({})), object("z", json!({}))],
            projects: vec![object("z-web", json!({ "tenant": "z", "name": "web" }))],
            memberships: memberships.iter().enumerate().map(membership).collect(),
        };
        let resolved =
            resolve(&Directory::default(), &objects, &Default::default(), &Default::default());
        let principal = Principal {
            subject: "corp:ann".into(),
            groups: vec!["corp:staff".into()],
            source: CredentialSource::Configuration,
        };
        let now = "2026-06-01T00:00:00Z".parse().unwrap();
        Caller::new(Identity::new(principal, Auth::Certificate), &resolved.directory, now)
    }

    #[test]
    fn an_invitation_moves_no_call() {
        let invited = |tenant| json!({ "tenant": tenant, "invited": true, "role": "admin" });
        let in_web = |invited| json!({ "tenant": "z", "project": "web", "invited": invited, "accepted": EARLY });
        for (before, expected) in [
            (json!({ "tenant": "z", "invited": true, "accepted": EARLY }), "z"),
            (json!({ "tenant": "z" }), "z"),
            (in_web(true), "z-web"),
            (in_web(false), "z-web"),
        ] {
            let of_group =
                json!({ "tenant": "a", "invited": true, "user": null, "group": "corp:staff" });
            let caller = ann(&[of_group, before, invited("a"), invited("z")]);
            let backend = caller.choose(&HeaderMap::new(), None).unwrap();
            assert_eq!(backend.tenant.namespace.as_str(), expected);
            assert_eq!(caller.default_access().unwrap().tenant.namespace.as_str(), expected);
            assert_eq!(caller.choose(&HeaderMap::new(), Some("a")).unwrap().role, Role::Admin);
            assert!(
                caller
                    .accesses
                    .iter()
                    .flat_map(|access| caller.accepts(access))
                    .all(|acceptance| !acceptance.as_default)
            );
        }
        let granted_both = ann(&[json!({ "tenant": "a" }), json!({ "tenant": "z" })]);
        assert!(matches!(
            granted_both.choose(&HeaderMap::new(), None),
            Err(ApiError::Ambiguous(_))
        ));
    }

    #[test]
    fn the_first_use_chooses_among_invitations() {
        let invited = |tenant| json!({ "tenant": tenant, "invited": true });
        let of_group =
            json!({ "tenant": "z", "invited": true, "user": null, "group": "corp:staff" });
        let caller = ann(&[invited("a"), invited("z"), of_group]);
        assert!(matches!(caller.choose(&HeaderMap::new(), None), Err(ApiError::Ambiguous(_))));
        let chosen = caller.choose(&HeaderMap::new(), Some("z-web")).unwrap();
        let Acceptance { memberships, as_default, .. } = caller.accepts(chosen).unwrap();
        assert_eq!((memberships, as_default), (vec!["m2", "m1"], true));

        let accepted = |tenant, at| json!({ "tenant": tenant, "invited": true, "accepted": at });
        let used = ann(&[invited("a"), accepted("z", "")]);
        assert_eq!(used.default_access().unwrap().tenant.namespace.as_str(), "z");
        let returned = ann(&[accepted("a", EARLY), accepted("z", "2026-02-01T00:00:00Z")]);
        assert_eq!(returned.default_access().unwrap().tenant.namespace.as_str(), "z");
    }

    #[test]
    fn a_role_lasts_as_long_as_its_longest_membership() {
        let admin = |until| json!({ "tenant": "a", "role": "admin", "expires": until });
        let access = |memberships: &[Value]| {
            ann(memberships)
                .accesses
                .first()
                .map(|access| (access.role, access.expires.map(|end| end.to_string())))
        };
        let (past, soon, late) =
            ("2026-05-01T00:00:00Z", "2026-07-01T00:00:00Z", "2026-08-01T00:00:00Z");
        let editor = json!({ "tenant": "a" });
        assert_eq!(access(&[admin(past)]), None);
        assert_eq!(access(&[admin(past), editor.clone()]), Some((Role::Edit, None)));
        assert_eq!(
            access(&[admin(soon), admin(late), editor]),
            Some((Role::Admin, Some(late.into())))
        );
    }
}
