//! Which of a caller's namespaces a request is for.

use http::HeaderMap;
use jiff::Timestamp;
use sandgate_tenancy::{Directory, Seat};
use serde_json::{Value, json};

use super::{authenticate::Identity, refusal::Refusal};

const TENANT: &str = "x-sandgate-tenant";
const PROJECT: &str = "x-sandgate-project";
const NAMESPACE: &str = "x-sandgate-namespace";

/// A message names no more choices than this.
const MAX_CHOICES: usize = 20;

pub struct Caller {
    pub identity: Identity,
    pub seats: Vec<Seat>,
}

impl Caller {
    pub fn new(identity: Identity, directory: &Directory, now: Timestamp) -> Self {
        Self { seats: directory.seats(&identity.principal, now), identity }
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.seats.iter().any(|seat| seat.tenant.namespace.as_str() == namespace)
    }

    /// Headers and the path only ever narrow the caller's own seats. What is another's and what does
    /// not exist are therefore refused alike.
    pub fn choose(&self, headers: &HeaderMap, in_path: Option<&str>) -> Result<&Seat, Refusal> {
        let picks = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-sandgate-"));
        let picks: Vec<_> = picks.collect();
        let all = |wanted: &str, value: &str| {
            picks.iter().all(|(name, given)| name.as_str() != wanted || *given == value)
        };
        let fits = |seat: &&Seat| {
            let tenant = &seat.tenant;
            all(TENANT, tenant.name.as_str())
                && all(NAMESPACE, tenant.namespace.as_str())
                && all(PROJECT, tenant.project.as_ref().map_or("", |project| &project.name))
                && in_path.is_none_or(|namespace| namespace == tenant.namespace.as_str())
        };
        let mut fitting: Vec<_> = self.seats.iter().filter(fits).collect();
        // Or a tenant could make another's calls ambiguous, by inviting its users.
        if fitting.iter().any(|seat| !seat.invited) {
            fitting.retain(|seat| !seat.invited);
        }
        // A tenant's own namespace goes before its projects.
        let is_project_of = |seat: &Seat, home: &Seat| {
            seat.tenant
                .project
                .as_ref()
                .is_some_and(|project| project.home == home.tenant.namespace)
        };
        let home = fitting.iter().find(|seat| seat.tenant.project.is_none());
        match (fitting.as_slice(), home) {
            ([], _) if self.seats.is_empty() => Err(Refusal::NoTenant),
            ([], _) => Err(Refusal::ForeignTenant),
            ([only], _) => Ok(only),
            (_, Some(home))
                if fitting.iter().filter(|it| !is_project_of(it, home)).count() == 1 =>
            {
                Ok(home)
            }
            _ => {
                let choice = |seat: &&Seat| {
                    format!("tenant {} (namespace {})", seat.tenant.name, seat.tenant.namespace)
                };
                let choices: Vec<_> = fitting.iter().take(MAX_CHOICES).map(choice).collect();
                Err(Refusal::Ambiguous(choices.join(", ")))
            }
        }
    }

    pub fn describe(&self) -> Value {
        let namespace = |Seat { tenant, role, .. }: &Seat| json!({ "name": tenant.namespace, "project": tenant.project.as_ref().map(|it| &it.name), "role": role });
        let tenants = self.seats.chunk_by(|one, other| one.tenant.name == other.tenant.name).map(|seats| {
            json!({ "name": seats[0].tenant.name, "namespaces": seats.iter().map(namespace).collect::<Vec<_>>() })
        });
        let Identity { principal, auth } = &self.identity;
        json!({ "subject": *principal.subject, "auth": auth, "groups": principal.groups, "tenants": tenants.collect::<Vec<_>>() })
    }
}
