//! Reads and writes Tenants, Projects and Memberships, for the commands and for self-service.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, WatchEvent},
};
use sandgate_tenancy::{
    KeyDigest, acceptance_annotation,
    access::Subject,
    resources::{
        CREATED_BY_ANNOTATION, GROUP, KeySpec, MembershipSpec, Object, ProjectSpec, TenantSpec,
        VERSION,
    },
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::k8s::{self, Collection, own_resource};

/// Reasons that time will not mend.
const FINAL: [&str; 8] = [
    "Invalid",
    "NameTaken",
    "KeyTaken",
    "ServerTaken",
    "NamespaceTaken",
    "NamespaceExists",
    "ParentReplaced",
    "Loosens",
];

#[derive(Clone)]
pub struct Registry(pub Client);

pub fn project_name(tenant: &str, project: &str) -> String {
    format!("{tenant}.{project}")
}

/// The same member in the same place always gets the same name, so a second grant changes the first.
pub fn membership_name(spec: &MembershipSpec) -> anyhow::Result<String> {
    let (kind, name) =
        match spec.member.subject(&spec.tenant.parse()?).map_err(anyhow::Error::msg)? {
            Subject::User(name) => ("user", name),
            Subject::Group(name) => ("group", name),
        };
    Ok(format!(
        "{}.{}",
        spec.tenant,
        short_hash(&json!([spec.project, kind, name]).to_string(), 16)
    ))
}

pub fn short_hash(text: &str, digits: usize) -> String {
    KeyDigest::of(text.as_bytes()).to_hex()[..digits].to_owned()
}

impl Registry {
    pub fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::all_with(self.0.clone(), &own_resource(kind))
    }

    pub async fn list<Spec: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> anyhow::Result<Vec<Arc<Object<Spec>>>> {
        let mut found = Vec::new();
        let listed = Collection::new(&self.0, &own_resource(kind), None)
            .each(|object: Value| found.push(object))
            .await;
        listed.with_context(|| format!("cannot list {kind}s; is `sandgate crds` applied?"))?;
        found.into_iter().map(|object| Ok(Arc::new(serde_json::from_value(object)?))).collect()
    }

    pub async fn get<Spec: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
    ) -> anyhow::Result<Option<Object<Spec>>> {
        let found = self.api(kind).get_opt(name).await?;
        Ok(found.map(|object| serde_json::from_value(json!(object))).transpose()?)
    }

    pub async fn require_project(&self, tenant: &str, name: &str) -> anyhow::Result<()> {
        let projects = self.list::<ProjectSpec>("Project").await?;
        let exists = projects
            .iter()
            .any(|project| project.spec.tenant == tenant && project.spec.name == name);
        exists.then_some(()).context("the tenant has no such project")
    }

    /// The Kubernetes user that this client is.
    pub async fn user(&self) -> anyhow::Result<String> {
        let (reviews, params) =
            (Api::<SelfSubjectReview>::all(self.0.clone()), PostParams::default());
        let review = reviews.create(&params, &SelfSubjectReview::default()).await?;
        let user = review.status.and_then(|status| status.user_info?.username);
        user.context("the API server does not say who this is")
    }

    /// Makes the object in the name of `maker`, or sets these fields of it and leaves the others. A
    /// field that the installed definition lacks is an error: it may be an expiry.
    pub async fn put(&self, kind: &str, name: &str, spec: Value, maker: &str) -> kube::Result<()> {
        let api = self.api(kind);
        let mut object = json!({
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "kind": kind,
            "metadata": { "name": name, "annotations": { CREATED_BY_ANNOTATION: maker } },
        });
        let fields = json!({ "spec": spec });
        json_patch::merge(&mut object, &fields);
        let create = http::Request::post(format!("{}?fieldValidation=Strict", api.resource_url()))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(object.to_string().into_bytes());
        match self.0.request(create.map_err(kube::Error::HttpError)?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                api.patch(name, &PatchParams::default().validation_strict(), &Patch::Merge(fields))
                    .await
            }
            created => created,
        }
        .map(drop)
    }

    /// Notes on a Membership that `subject` has accepted it.
    pub async fn accept(
        &self,
        membership: &str,
        subject: &str,
        as_default: bool,
    ) -> kube::Result<()> {
        let value = if as_default { Timestamp::now().to_string() } else { String::new() };
        let annotations = json!({ acceptance_annotation(subject): value });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        self.api("Membership").patch(membership, &PatchParams::default(), &patch).await.map(drop)
    }

    /// Returns whether it existed.
    pub async fn delete(&self, kind: &str, name: &str) -> kube::Result<bool> {
        match self.api(kind).delete(name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            deleted => deleted.map(|_| true),
        }
    }

    /// The same, and the resource version of the deletion if the API server tells it in time.
    pub async fn delete_watched(
        &self,
        kind: &str,
        name: &str,
    ) -> kube::Result<(bool, Option<u64>)> {
        let one = Collection::new(&self.0, &own_resource(kind), None)
            .metadata_only()
            .fields(&format!("metadata.name={name}"));
        let before = one.each(|_: k8s::Object| {}).await;
        let existed = self.delete(kind, name).await?;
        let seen = async {
            let before = before.ok().filter(|_| existed)?;
            let mut events = pin!(one.watch::<k8s::Object>(&before, 3).await.ok()?);
            loop {
                match events.try_next().await.ok()?? {
                    WatchEvent::Modified(object)
                        if object.metadata.deletion_timestamp.is_none() => {}
                    WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                        return object.metadata.resource_version.parse().ok();
                    }
                    _ => {}
                }
            }
        };
        Ok((existed, timeout(Duration::from_secs(5), seen).await.ok().flatten()))
    }

    /// Fails if the tenant has changed since it was read. Returns its new resource version.
    pub(super) async fn set_keys(
        &self,
        tenant: &Object<TenantSpec>,
        keys: &[KeySpec],
    ) -> kube::Result<Option<u64>> {
        let patch = json!({
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "metadata": { "resourceVersion": tenant.metadata.resource_version },
            "spec": { "keys": keys },
        });
        // Strict, or an older definition would drop a key's scope.
        self.api("Tenant")
            .patch(
                &tenant.metadata.name,
                &PatchParams::default().validation_strict(),
                &Patch::Merge(patch),
            )
            .await
            .map(|stored| stored.metadata.resource_version?.parse().ok())
    }

    pub async fn wait(
        &self,
        kind: &str,
        name: &str,
        time_limit: Duration,
    ) -> anyhow::Result<Object<IgnoredAny>> {
        let deadline = Instant::now() + time_limit;
        loop {
            let object =
                self.get(kind, name).await?.with_context(|| format!("{kind} {name} is gone"))?;
            let late = Instant::now() >= deadline;
            match object.ready() {
                Some(ready) if ready.status == "True" => return Ok(object),
                Some(ready) if late || FINAL.contains(&&*ready.reason) => {
                    bail!("{kind} {name} is stored, but not ready: {}", ready.message)
                }
                None if late => bail!(
                    "{kind} {name} has no status; does sandgate run with `[tenants] resources = true`?"
                ),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}
