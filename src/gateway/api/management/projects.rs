//! `/projects`: a tenant's further namespaces.

use http::{Response, StatusCode};
use k8s_openapi::api::core::v1;
use kube::{Api, api::ListParams};
use sandgate_tenancy::{
    Limits, Namespace, Policy,
    resources::{
        CREATED_BY_ANNOTATION, DeletionPolicy, Object, ProjectSpec, TENANT_ID_LABEL, TenantSpec,
    },
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Management, TIMEOUT, failed, forbidden, refuse};
use crate::{
    directory::registry::project_name,
    gateway::{authz::Grant, error::ApiError},
    net::body::Body,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NewProject {
    name: Namespace,
    #[serde(default)]
    deletion_policy: DeletionPolicy,
    #[serde(default)]
    policy: Map<String, Value>,
    #[serde(default)]
    limits: Map<String, Value>,
}

impl Management {
    pub(super) async fn create_project(
        &self,
        tenant: &Object<TenantSpec>,
        new: NewProject,
        maker: &Grant,
    ) -> Result<Value, ApiError> {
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
        if projects.iter().any(|project| {
            project.metadata.name == object
                || (project.spec["tenant"] == spec["tenant"]
                    && project.spec["name"] == spec["name"])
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
        let waiting = projects.iter().filter(|project| {
            project.spec["tenant"] == spec["tenant"] && project.status.namespace.is_none()
        });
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
        // The response says how far it has come.
        let _ = self.registry.wait("Project", &object, TIMEOUT).await;
        let project = self.registry.get::<Value>("Project", &object).await.map_err(failed)?;
        Ok(describe_project(new.name.as_str(), &project.ok_or(ApiError::ClusterFailed)?))
    }

    pub(super) async fn delete_project(
        &self,
        project: Option<&Object<ProjectSpec>>,
    ) -> Result<Response<Body>, ApiError> {
        // Or an admin could shed its limits, by making it anew.
        if project.is_some_and(|project| !project.spec.self_service) {
            return Err(forbidden(
                "The operator made this project, and only the operator can delete it.",
            ));
        }
        self.delete("Project", project.map(|project| &project.metadata.name)).await
    }
}

pub fn describe_project<Spec>(name: &str, project: &Object<Spec>) -> Value {
    let ready = project.ready();
    json!({
        "name": name,
        "namespace": project.status.namespace,
        "ready": ready.is_some_and(|ready| ready.status == "True"),
        "message": ready.map(|ready| &ready.message),
        "createdBy": project.metadata.annotations.get(CREATED_BY_ANNOTATION),
    })
}
