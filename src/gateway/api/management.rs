//! A tenant's admin manages its projects, members and keys.
//!
//! Each object is built here from a few fields, under a name that starts with the tenant's. So a
//! caller cannot reach its policy, its quota, a namespace of its choice, or another tenant's objects.
//! No key or member outlasts the caller that made it, and each object names its maker.

mod keys;
mod members;
mod projects;

use std::time::Duration;

use http::{Response, StatusCode};
use jiff::Timestamp;
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tracing::warn;

use self::{keys::describe_key, members::describe_member, projects::describe_project};
use crate::{
    audit::Record,
    directory::{
        registry::Registry,
        resources::{View, Views},
    },
    gateway::{
        authz::Grant,
        error::ApiError,
        route::ManagementOperation::{
            self, CreateKey, CreateProject, DeleteKey, DeleteProject, ListKeys, ListMembers,
            ListProjects, Revoke,
        },
    },
    net::{
        IncomingRequest,
        body::{self, Body},
    },
};

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_MEMBERS: usize = 500;

/// How long a response waits for what it made to be in force.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Management {
    registry: Registry,
    views: Views,
    client_timeout: Duration,
    /// Held while projects are counted and one is made.
    creating: Mutex<()>,
}

impl Management {
    pub fn new(client: Client, views: Views, client_timeout: Duration) -> Self {
        Self { registry: Registry(client), views, client_timeout, creating: Mutex::new(()) }
    }

    /// `id` names the project, member or key, on the routes that have one.
    pub async fn serve(
        &self,
        operation: ManagementOperation,
        id: Option<&str>,
        grant: &Grant,
        request: IncomingRequest,
        record: &mut Record,
    ) -> Result<Response<Body>, ApiError> {
        let views = self.views.get();
        let view = Option::as_ref(&views).ok_or(ApiError::Loading)?;
        let home = Some(&grant.tenant.namespace);
        let tenant =
            view.objects.tenants.iter().find(|tenant| tenant.status.namespace.as_ref() == home);
        let tenant = tenant.ok_or_else(|| {
            forbidden("This is for the admins of a whole tenant that is a Tenant resource.")
        })?;
        let (name, id) = (tenant.metadata.name.as_str(), id.unwrap_or_default());
        let body = body::read(request.into_body(), MAX_BODY_BYTES, self.client_timeout).await;
        let body = body.map_err(|error| ApiError::of_callers_body(error, MAX_BODY_BYTES))?;
        let mut projects =
            view.objects.projects.iter().filter(|project| project.spec.tenant == name);
        let members = view.objects.memberships.iter().filter(|member| member.spec.tenant == name);

        let created = match operation {
            ListProjects => {
                return Ok(list(
                    projects.map(|project| describe_project(&project.spec.name, project)),
                ));
            }
            ListMembers => return Ok(list(members.map(|member| describe_member(member)))),
            ListKeys => return Ok(list(tenant.spec.keys.iter().map(describe_key))),
            DeleteProject => {
                let project = projects.find(|project| project.spec.name == id);
                return self.delete_project(project.map(|project| &**project)).await;
            }
            Revoke => {
                let mut names = members.map(|member| &member.metadata.name);
                return self.delete("Membership", names.find(|name| *name == id)).await;
            }
            DeleteKey => return self.delete_key(name, id).await,
            CreateProject => self.create_project(tenant, parse(&body)?, grant).await?,
            ManagementOperation::Grant if members.count() >= MAX_MEMBERS => {
                return Err(refuse(StatusCode::CONFLICT, "The tenant has 500 members already."));
            }
            ManagementOperation::Grant => self.grant(name, parse(&body)?, grant, view).await?,
            CreateKey => self.create_key(name, parse(&body)?, grant, view).await?,
        };
        // For a member this is who was let in. A key's own text is in another field.
        let named = ["user", "group", "serviceAccount", "name"]
            .into_iter()
            .find_map(|field| created[field].as_str());
        record.name = named.map(Into::into);
        Ok(body::json(StatusCode::CREATED, &created))
    }

    async fn delete(&self, kind: &str, name: Option<&String>) -> Result<Response<Body>, ApiError> {
        self.registry.delete(kind, name.ok_or_else(no_such)?).await.map_err(failed)?;
        Ok(body::no_content())
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| refuse(StatusCode::BAD_REQUEST, format!("The body is not valid: {error}")))
}

/// What was asked for, or the maker's own expiry if that comes first.
fn expiry(
    asked: Option<Timestamp>,
    makers: Option<Timestamp>,
    now: Timestamp,
) -> Result<Option<Timestamp>, ApiError> {
    if asked.is_some_and(|end| end <= now) {
        return Err(refuse(StatusCode::BAD_REQUEST, "`expires` is in the past."));
    }
    Ok(asked.into_iter().chain(makers).min())
}

fn has_project(view: &View, tenant: &str, project: Option<&str>) -> Result<(), ApiError> {
    let exists = |name| {
        view.objects
            .projects
            .iter()
            .any(|project| project.spec.tenant == tenant && project.spec.name == name)
    };
    project
        .is_none_or(exists)
        .then_some(())
        .ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "The tenant has no such project."))
}

fn no_such() -> ApiError {
    refuse(StatusCode::NOT_FOUND, "The tenant has nothing of this name.")
}

fn forbidden(message: &str) -> ApiError {
    ApiError::Cluster(StatusCode::FORBIDDEN, "FORBIDDEN", message.into())
}

fn refuse(status: StatusCode, message: impl Into<String>) -> ApiError {
    let code = match status {
        StatusCode::NOT_FOUND => "NOT_FOUND",
        StatusCode::CONFLICT => "CONFLICT",
        _ => "SANDBOX::INVALID_PARAMETER",
    };
    ApiError::Cluster(status, code, message.into())
}

fn failed(error: impl Into<anyhow::Error>) -> ApiError {
    match error.into().downcast() {
        Ok(kube::Error::Api(status)) if status.code == 409 => {
            refuse(StatusCode::CONFLICT, "The tenant has just changed. Try again.")
        }
        Ok(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
            refuse(StatusCode::BAD_REQUEST, status.message)
        }
        other => {
            warn!(error = ?other, "self-service cannot use the API server");
            ApiError::ClusterFailed
        }
    }
}

fn list(items: impl Iterator<Item = Value>) -> Response<Body> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_cached_key(|item| item["name"].to_string());
    body::json(StatusCode::OK, &json!({ "items": items }))
}
