//! Writes each resource's status, and ties it to its parent.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use sandgate_tenancy::{
    Directory,
    resources::{Condition, GROUP, Metadata, Status, Trouble, VERSION},
};
use serde_json::{Value, json};
use tracing::warn;

use super::{CONCURRENCY, tenant::Outcome};
use crate::{registry::Registry, tenants::resources::View};

pub async fn write(
    client: &Client,
    view: &View,
    outcomes: &HashMap<&str, &Outcome>,
    directory: &Directory,
) {
    let objects = &view.objects;
    let all = (objects.tenants.iter().map(|it| ("Tenant", &it.metadata, &it.status)))
        .chain(objects.projects.iter().map(|it| ("Project", &it.metadata, &it.status)))
        .chain(objects.memberships.iter().map(|it| ("Membership", &it.metadata, &it.status)));
    let mut writes = Vec::new();
    for (kind, metadata, stored) in
        all.filter(|(_, metadata, _)| metadata.deletion_timestamp.is_none())
    {
        let parent = view.resolved.parents.get(&metadata.uid);
        let mut patch = match parent
            .filter(|(.., uid)| metadata.owner_references.iter().all(|it| it.uid != *uid))
        {
            // Kubernetes then deletes it with its parent.
            Some((kind, name, uid)) => {
                let owner = json!({ "apiVersion": format!("{GROUP}/{VERSION}"), "kind": kind, "name": name, "uid": uid });
                let others = metadata
                    .owner_references
                    .iter()
                    .filter(|it| !it.api_version.starts_with(GROUP))
                    .map(|it| json!(it));
                json!({ "metadata": { "ownerReferences": others.chain([owner]).collect::<Value>() } })
            }
            None => match wanted(
                metadata,
                stored,
                view,
                outcomes.get(metadata.uid.as_str()).copied(),
                directory,
            ) {
                wanted if wanted == *stored => continue,
                wanted => json!({ "status": wanted }),
            },
        };
        patch["metadata"]["resourceVersion"] = json!(metadata.resource_version);
        writes.push((kind, metadata.name.as_str(), patch));
    }
    let send = |(kind, name, patch)| send(Registry(client.clone()), kind, name, patch);
    stream::iter(writes).for_each_concurrent(CONCURRENCY, send).await;
}

async fn send(registry: Registry, kind: &str, name: &str, patch: Value) {
    let (api, params, is_status) =
        (registry.api(kind), PatchParams::default(), patch.get("status").is_some());
    let patch = Patch::Merge(patch);
    match if is_status {
        api.patch_status(name, &params, &patch).await
    } else {
        api.patch(name, &params, &patch).await
    } {
        // It has changed or gone, and the next pass will see that.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        Err(error) => warn!(%error, "cannot update {kind} {name}"),
        Ok(_) => {}
    }
}

/// An object that has turned invalid keeps its namespace, so that nobody takes it meanwhile.
fn wanted(
    metadata: &Metadata,
    stored: &Status,
    view: &View,
    outcome: Option<&Outcome>,
    directory: &Directory,
) -> Status {
    let namespace = outcome.map_or(stored.namespace.clone(), |it| it.namespace.clone());
    // Ready only once this replica serves it, so that a command which waits can be followed by a call.
    let unserved = outcome.is_some()
        && namespace.as_ref().is_none_or(|it| directory.owner(it.as_str()).is_none());
    let pending = Trouble::new("Provisioning", "the namespace is about to be served");
    let trouble =
        outcome.and_then(|it| it.trouble.as_ref()).or(view.resolved.troubles.get(&metadata.uid));
    let trouble = trouble.or(unserved.then_some(&pending));
    let status = if trouble.is_some() { "False" } else { "True" };
    let since =
        stored.conditions.iter().find(|it| it.status == status).map(|it| it.last_transition_time);
    let ready = Condition {
        kind: "Ready".into(),
        status: status.into(),
        reason: trouble.map_or("Ready", |it| it.reason).into(),
        message: trouble.map(|it| it.message.clone()).unwrap_or_default(),
        observed_generation: metadata.generation,
        last_transition_time: since
            .or(Timestamp::from_second(Timestamp::now().as_second()).ok())
            .unwrap_or_default(),
    };
    let held = |now: &HashMap<String, Vec<String>>, stored: &Vec<String>| {
        let kept = || if outcome.is_some() { Vec::new() } else { stored.clone() };
        now.get(&metadata.uid).cloned().unwrap_or_else(kept)
    };
    Status {
        namespace,
        keys: held(&view.resolved.keys, &stored.keys),
        holds: held(&view.resolved.holds, &stored.holds),
        deletion_policy: outcome
            .and_then(|it| it.deletion_policy)
            .unwrap_or(stored.deletion_policy),
        conditions: vec![ready],
    }
}
