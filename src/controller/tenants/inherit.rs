//! Copies the Secrets and ConfigMaps that a tenant has chosen into its projects.

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams},
};
use sandgate_tenancy::{
    Namespace,
    resources::{DesiredNamespace, Inherit, PROVISIONED},
};
use serde_json::{Value, json};

use super::{
    TenantController,
    fence::{ManagedResource, binding},
};

/// sandgate binds this role to itself, and only in the namespaces of tenants that inherit something.
const ROLE: &str = "sandgate-inherit";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

impl TenantController {
    pub(super) async fn inherit(
        &self,
        desired: &DesiredNamespace,
        name: &Namespace,
        home: Option<&Namespace>,
    ) -> anyhow::Result<()> {
        let api = |resource: &ApiResource, namespace: &Namespace| {
            Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace.as_str(), resource)
        };
        let (bindings, wanted) =
            (ManagedResource::Binding.resource(), desired.inherit != Inherit::default());
        // Only a namespace that has been ready can have anything to take back.
        if !wanted && desired.held.is_none() {
            return Ok(());
        }
        let bound = api(&bindings, name).get_opt(ROLE).await?.map(|binding| json!(binding));
        if wanted {
            let granted = self
                .ensure(
                    &bindings,
                    name.as_str(),
                    ROLE,
                    bound.as_ref(),
                    binding(ROLE, &self.own_user),
                )
                .await;
            granted.context(
                "sandgate may not copy Secrets; set `tenantResources.inherit` in the chart",
            )?;
        } else if bound.is_none() {
            return Ok(());
        }
        let kinds = [
            (ApiResource::erase::<Secret>(&()), &desired.inherit.secrets),
            (ApiResource::erase::<ConfigMap>(&()), &desired.inherit.config_maps),
        ];
        let mut outcome = Ok(());
        for (resource, chosen) in kinds.iter().filter(|_| desired.project.is_some()) {
            let ours = ListParams::default().labels(&format!("{MANAGED_BY}={PROVISIONED}"));
            let mut copies: Vec<Value> = api(resource, name)
                .list(&ours)
                .await?
                .items
                .iter()
                .map(|secret| json!(secret))
                .collect();
            for chosen in chosen.iter() {
                let Some(source) =
                    api(resource, home.context("the tenant is not ready")?).get_opt(chosen).await?
                else {
                    outcome = Err(anyhow::anyhow!(
                        "the tenant's namespace has no {} {chosen}",
                        resource.kind
                    ));
                    continue;
                };
                let copy = copies
                    .iter()
                    .position(|copy| copy["metadata"]["name"] == *chosen)
                    .map(|at| copies.swap_remove(at));
                let fields = if resource.kind == "Secret" {
                    ["data", "type"]
                } else {
                    ["data", "binaryData"]
                };
                let content =
                    fields.into_iter().map(|field| (field, source.data[field].clone())).collect();
                // One that the project made itself is not ours to replace, and makes this fail.
                let copied =
                    self.ensure(resource, name.as_str(), chosen, copy.as_ref(), content).await;
                outcome =
                    outcome
                        .and(copied.with_context(|| {
                            format!("cannot copy the {} {chosen}", resource.kind)
                        }));
            }
            for stale in copies.iter().filter_map(|copy| copy["metadata"]["name"].as_str()) {
                api(resource, name).delete(stale, &DeleteParams::default()).await?;
            }
        }
        if !wanted {
            api(&bindings, name).delete(ROLE, &DeleteParams::default()).await?;
        }
        outcome
    }
}
