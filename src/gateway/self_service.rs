//! A tenant's admin manages its projects, members and keys.
//!
//! Each object is built here from a few fields, under a name that starts with the tenant's. So a
//! caller cannot reach its policy, its quota, a namespace of its choice, or another tenant's objects.
//! No key or member outlasts the caller that made it, and each object names its maker.

use std::time::Duration;

use futures_util::future::try_join_all;
use http::{Response, StatusCode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Api, Client, api::ListParams};
use sandgate_tenancy::{
    Limits, Namespace, Policy, TenantName,
    access::Role,
    resources::{
        CREATED_BY_ANNOTATION, DeletionPolicy, KeySpec, MemberSpec, MembershipSpec, Object,
        TENANT_ID_LABEL, TenantSpec,
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::timeout};
use tracing::warn;

use super::{authorize::Grant, caller::Acceptance, refusal::Refusal, route::Target};
use crate::{
    audit::Record,
    commands::key::new_key,
    net::{
        Asked,
        body::{self, Body},
    },
    registry::{Registry, membership_name, project_name},
    tenants::resources::{View, Views},
};

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_KEYS: usize = 100;
const MAX_MEMBERS: usize = 500;
const PATIENCE: Duration = Duration::from_secs(20);
const ACCEPTANCE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct SelfService {
    registry: Registry,
    views: Views,
    client_timeout: Duration,
    /// Held while projects are counted and one is made.
    creating: Mutex<()>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NewProject {
    name: Namespace,
    #[serde(default)]
    deletion_policy: DeletionPolicy,
    #[serde(default)]
    policy: Map<String, Value>,
    #[serde(default)]
    limits: Map<String, Value>,
}

#[derive(Deserialize)]
struct NewMember {
    project: Option<String>,
    expires: Option<Timestamp>,
    #[serde(flatten)]
    member: MemberSpec,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    name: TenantName,
    role: Role,
    expires: Option<Timestamp>,
    project: Option<String>,
}

fn refuse(status: StatusCode, message: impl Into<String>) -> Refusal {
    let code = match status {
        StatusCode::NOT_FOUND => "NOT_FOUND",
        StatusCode::CONFLICT => "CONFLICT",
        _ => "SANDBOX::INVALID_PARAMETER",
    };
    Refusal::Cluster(status, code, message.into())
}

fn failed(error: impl Into<anyhow::Error>) -> Refusal {
    match error.into().downcast() {
        Ok(kube::Error::Api(status)) if status.code == 409 => {
            refuse(StatusCode::CONFLICT, "The tenant has just changed. Try again.")
        }
        Ok(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
            refuse(StatusCode::BAD_REQUEST, status.message)
        }
        other => {
            warn!(error = ?other, "self-service cannot use the API server");
            Refusal::ClusterFailed
        }
    }
}

impl SelfService {
    pub fn new(client: Client, views: Views, client_timeout: Duration) -> Self {
        Self { registry: Registry(client), views, client_timeout, creating: Mutex::new(()) }
    }

    pub async fn serve(
        &self,
        target: &Target<'_>,
        grant: &Grant,
        request: Asked,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let views = self.views.get();
        let view = Option::as_ref(&views).ok_or(Refusal::Loading)?;
        let is_home = |it: &&std::sync::Arc<Object<TenantSpec>>| {
            it.status.namespace.as_ref() == Some(&grant.tenant.namespace)
        };
        let only = "This is for the admins of a whole tenant that is a Tenant resource.";
        let tenant = view.objects.tenants.iter().find(is_home).ok_or(Refusal::Cluster(
            StatusCode::FORBIDDEN,
            "FORBIDDEN",
            only.into(),
        ))?;
        let (name, id) = (tenant.metadata.name.as_str(), target.name.unwrap_or_default());
        let body = body::read(request.into_body(), MAX_BODY_BYTES, self.client_timeout).await;
        let body = body.map_err(|error| Refusal::of_callers_body(error, MAX_BODY_BYTES))?;
        let projects = view.objects.projects.iter().filter(|it| it.spec.tenant == name);
        let members = view.objects.memberships.iter().filter(|it| it.spec.tenant == name);

        let created = match target.route.operation {
            "project.list" => {
                return Ok(list(projects.map(|it| describe_project(&it.spec.name, it))));
            }
            "member.list" => {
                return Ok(list(members.map(|it| describe_member(it))));
            }
            "key.list" => return Ok(list(tenant.spec.keys.iter().map(describe_key))),
            "project.delete" => {
                let project = projects.into_iter().find(|it| it.spec.name == id);
                // Or an admin could shed its limits, by making it anew.
                if project.is_some_and(|it| !it.spec.self_service) {
                    let only =
                        "The operator made this project, and only the operator can delete it.";
                    return Err(Refusal::Cluster(StatusCode::FORBIDDEN, "FORBIDDEN", only.into()));
                }
                return self.delete("Project", project.map(|it| &it.metadata.name)).await;
            }
            "member.revoke" => {
                return self
                    .delete("Membership", members.map(|it| &it.metadata.name).find(|it| *it == id))
                    .await;
            }
            "key.delete" => return self.delete_key(name, id).await,
            "project.create" => self.create_project(tenant, parse(&body)?, grant).await?,
            "member.grant" if members.count() >= MAX_MEMBERS => {
                return Err(refuse(StatusCode::CONFLICT, "The tenant has 500 members already."));
            }
            "member.grant" => self.grant(name, parse(&body)?, grant, view).await?,
            _ => self.create_key(name, parse(&body)?, grant, view).await?,
        };
        // For a member this is who was let in. A key's own text is in another field.
        let named = ["user", "group", "serviceAccount", "name"]
            .into_iter()
            .find_map(|field| created[field].as_str());
        record.name = named.map(Into::into);
        Ok(body::json(StatusCode::CREATED, &created))
    }

    pub async fn accept(&self, acceptance: Acceptance<'_>) -> Result<(), Refusal> {
        let Acceptance { memberships, subject, as_default } = acceptance;
        let notes = memberships.iter().map(|name| self.registry.accept(name, subject, as_default));
        timeout(ACCEPTANCE_TIMEOUT, try_join_all(notes)).await.map_err(failed)?.map_err(failed)?;
        Ok(())
    }

    async fn create_project(
        &self,
        tenant: &Object<TenantSpec>,
        new: NewProject,
        maker: &Grant,
    ) -> Result<Value, Refusal> {
        let object = project_name(&tenant.metadata.name, new.name.as_str());
        let spec = json!({
            "tenant": tenant.metadata.name, "name": new.name, "deletionPolicy": new.deletion_policy,
            "policy": new.policy, "limits": new.limits, "selfService": true,
        });
        // The API server would drop an unknown setting without a word.
        for (own, known) in
            [(&new.policy, json!(Policy::default())), (&new.limits, json!(Limits::default()))]
        {
            if let Some(name) = own.keys().find(|name| known.get(name).is_none()) {
                return Err(refuse(
                    StatusCode::BAD_REQUEST,
                    format!("There is no setting {name:?}."),
                ));
            }
        }
        let turn = self.creating.lock().await;
        let projects = self.registry.list::<Value>("Project").await.map_err(failed)?;
        // An operator may have made it, with a tighter policy than the caller would like.
        if projects.iter().any(|it| {
            it.metadata.name == object
                || (it.spec["tenant"] == spec["tenant"] && it.spec["name"] == spec["name"])
        }) {
            return Err(refuse(StatusCode::CONFLICT, "The tenant has a project of this name."));
        }
        // The namespaces of deleted projects count too, or there would be no end to them.
        let own =
            ListParams::default().labels(&format!("{TENANT_ID_LABEL}={}", tenant.metadata.uid));
        let namespaces = Api::<v1::Namespace>::all(self.registry.0.clone())
            .list_metadata(&own)
            .await
            .map_err(failed)?;
        let waiting = projects
            .iter()
            .filter(|it| it.spec["tenant"] == spec["tenant"] && it.status.namespace.is_none());
        if namespaces.items.len() + waiting.count() > tenant.spec.max_projects {
            return Err(refuse(
                StatusCode::CONFLICT,
                "The tenant is at its maxProjects, with the namespaces that deleted ones left.",
            ));
        }
        self.registry
            .put("Project", &object, spec, &maker.principal.subject)
            .await
            .map_err(failed)?;
        drop(turn);
        // The answer says how far it has come.
        let _ = self.registry.wait("Project", &object, PATIENCE).await;
        let project = self.registry.get::<Value>("Project", &object).await.map_err(failed)?;
        Ok(describe_project(new.name.as_str(), &project.ok_or(Refusal::ClusterFailed)?))
    }

    async fn grant(
        &self,
        tenant: &str,
        new: NewMember,
        maker: &Grant,
        view: &View,
    ) -> Result<Value, Refusal> {
        if !new.unknown.is_empty() {
            return Err(refuse(
                StatusCode::BAD_REQUEST,
                "A member has a role, a project, an expiry, and a user, a group or a serviceAccount.",
            ));
        }
        has_project(view, tenant, new.project.as_deref())?;
        let mut spec = MembershipSpec {
            tenant: tenant.into(),
            project: new.project,
            invited: true,
            expires: expiry(new.expires, maker.expires, Timestamp::now())?,
            member: new.member,
        };
        let name = membership_name(&spec)
            .map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))?;
        let mut stored =
            self.registry.get::<MembershipSpec>("Membership", &name).await.map_err(failed)?;
        // Revived, it would count as accepted.
        if stored.take_if(|it| it.spec.expires.is_some_and(|end| end <= Timestamp::now())).is_some()
        {
            self.registry.delete("Membership", &name).await.map_err(failed)?;
        }
        if let Some(Object { spec: stored, .. }) = stored {
            spec.invited = stored.invited;
            // Granting it again must neither cut it short unasked, nor give it more for longer.
            let outlasts =
                maker.expires.is_some_and(|end| stored.expires.is_none_or(|own| own > end));
            if outlasts && new.expires.is_none() {
                if spec.member.role > stored.member.role {
                    let message = "This membership outlasts your own access, so you cannot raise its role. \
                                   Give `expires` to shorten it.";
                    return Err(refuse(StatusCode::CONFLICT, message));
                }
                spec.expires = stored.expires;
            }
        }
        self.registry
            .put("Membership", &name, json!(spec), &maker.principal.subject)
            .await
            .map_err(failed)?;
        let _ = self.registry.wait("Membership", &name, PATIENCE).await;
        let member = self.registry.get("Membership", &name).await.map_err(failed)?;
        Ok(describe_member(&member.ok_or(Refusal::ClusterFailed)?))
    }

    async fn create_key(
        &self,
        name: &str,
        new: NewKey,
        maker: &Grant,
        view: &View,
    ) -> Result<Value, Refusal> {
        has_project(view, name, new.project.as_deref())?;
        let expires = expiry(new.expires, maker.expires, Timestamp::now())?;
        let (key, sha256) = new_key().map_err(failed)?;
        let (tenant, mut keys) = self.keys(name).await?;
        if keys.len() >= MAX_KEYS || keys.iter().any(|it| it.name == new.name) {
            return Err(refuse(
                StatusCode::CONFLICT,
                "The tenant has a key of this name, or 100 keys.",
            ));
        }
        let spec = KeySpec {
            name: new.name,
            sha256,
            role: new.role,
            expires: expires.map(|it| it.to_string()),
            project: new.project,
            created_by: Some(maker.principal.subject.to_string()),
        };
        let mut answer = describe_key(&spec);
        keys.push(spec);
        self.registry.set_keys(&tenant, &keys).await.map_err(failed)?;
        let _ = self.registry.wait("Tenant", name, PATIENCE).await;
        answer["key"] = key.into();
        Ok(answer)
    }

    async fn delete_key(&self, name: &str, id: &str) -> Result<Response<Body>, Refusal> {
        let (tenant, mut keys) = self.keys(name).await?;
        keys.remove(keys.iter().position(|it| it.name.as_str() == id).ok_or_else(no_such)?);
        self.registry.set_keys(&tenant, &keys).await.map_err(failed)?;
        Ok(no_content())
    }

    async fn keys(&self, name: &str) -> Result<(Object<TenantSpec>, Vec<KeySpec>), Refusal> {
        let tenant: Object<TenantSpec> =
            self.registry.get("Tenant", name).await.map_err(failed)?.ok_or_else(no_such)?;
        let keys = tenant.spec.keys.clone();
        Ok((tenant, keys))
    }

    async fn delete(&self, kind: &str, name: Option<&String>) -> Result<Response<Body>, Refusal> {
        self.registry.delete(kind, name.ok_or_else(no_such)?).await.map_err(failed)?;
        Ok(no_content())
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| refuse(StatusCode::BAD_REQUEST, format!("The body is not valid: {error}")))
}

/// What was asked for, or the maker's own expiry if that comes first.
fn expiry(
    asked: Option<Timestamp>,
    makers: Option<Timestamp>,
    now: Timestamp,
) -> Result<Option<Timestamp>, Refusal> {
    if asked.is_some_and(|end| end <= now) {
        return Err(refuse(StatusCode::BAD_REQUEST, "`expires` is in the past."));
    }
    Ok(asked.into_iter().chain(makers).min())
}

fn has_project(view: &View, tenant: &str, project: Option<&str>) -> Result<(), Refusal> {
    let exists = |name| {
        view.objects.projects.iter().any(|it| it.spec.tenant == tenant && it.spec.name == name)
    };
    project
        .is_none_or(exists)
        .then_some(())
        .ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "The tenant has no such project."))
}

fn no_such() -> Refusal {
    refuse(StatusCode::NOT_FOUND, "The tenant has nothing of this name.")
}

pub fn no_content() -> Response<Body> {
    let mut response = Response::new(body::whole(""));
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

fn list(items: impl Iterator<Item = Value>) -> Response<Body> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_cached_key(|item| item["name"].to_string());
    body::json(StatusCode::OK, &json!({ "items": items }))
}

fn describe_project<Spec>(name: &str, project: &Object<Spec>) -> Value {
    let ready = project.ready();
    json!({
        "name": name,
        "namespace": project.status.namespace,
        "ready": ready.is_some_and(|it| it.status == "True"),
        "message": ready.map(|it| &it.message),
        "createdBy": project.metadata.annotations.get(CREATED_BY_ANNOTATION),
    })
}

fn describe_member(Object { metadata, spec, .. }: &Object<MembershipSpec>) -> Value {
    let mut member = json!(spec.member);
    (member["name"], member["project"]) = (json!(metadata.name), json!(spec.project));
    member["expires"] = json!(spec.expires);
    member["createdBy"] = json!(metadata.annotations.get(CREATED_BY_ANNOTATION));
    member
}

fn describe_key(key: &KeySpec) -> Value {
    json!({ "name": key.name, "role": key.role, "expires": key.expires, "project": key.project, "createdBy": key.created_by })
}
