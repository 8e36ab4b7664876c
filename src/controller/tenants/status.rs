//! Writes each resource's status, ties it to its parent, and reports a change of readiness as an Event.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use sandgate_tenancy::resources::{Condition, GROUP, NotReady, Status, VERSION};
use serde_json::{Value, json};
use tracing::warn;

use super::{CONCURRENCY, Context, plan::ResourcePlan, reconcile::Outcome};
use crate::directory::registry::Registry;

/// The reason while all is well and merely takes a moment, which is worth no Event.
pub const PROVISIONING: &str = "Provisioning";
const ABOUT_TO_BE_SERVED: &str = "the namespace is about to be served";
pub const WAITING_FOR_QUOTA: &str = "waiting for kube-controller-manager to take up the quota";

/// The API server's limit on an Event's note.
const MAX_NOTE_BYTES: usize = 1024;

/// Returns whether nothing failed.
pub async fn write(context: &Context, resources: &[ResourcePlan], outcomes: &[Outcome]) -> bool {
    let updates: Vec<_> =
        resources.iter().map(|resource| update(context, resource, outcomes)).collect();
    let written = stream::iter(updates).buffer_unordered(CONCURRENCY.into());
    written.fold(true, async |all, one| all && one).await
}

async fn update(context: &Context, resource: &ResourcePlan, outcomes: &[Outcome]) -> bool {
    let ResourcePlan { kind, name, resource_version, stored, .. } = resource;
    let (api, params) =
        (Registry(context.controller.client.clone()).api(kind), PatchParams::default());
    let outcome = outcomes.iter().find(|outcome| outcome.uid == resource.uid);
    let status = wanted(resource, outcome, Timestamp::now());
    let written = if let Some(owners) = missing_owner(resource) {
        let metadata = json!({ "resourceVersion": resource_version, "ownerReferences": owners });
        api.patch(name, &params, &Patch::Merge(json!({ "metadata": metadata }))).await
    } else if status != *stored {
        let patch =
            json!({ "metadata": { "resourceVersion": resource_version }, "status": status });
        let written = api.patch_status(name, &params, &Patch::Merge(patch)).await;
        if let Some(event) = event(stored, &status).filter(|_| written.is_ok()) {
            publish(context, resource, &event).await;
        }
        written
    } else {
        return true;
    };
    match written {
        // It has changed or gone, and that triggers the next reconciliation.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => true,
        written => {
            written.inspect_err(|error| warn!(%error, "cannot update {kind} {name}")).is_ok()
        }
    }
}

/// The `ownerReferences` to set, unless it has its parent's. Kubernetes then deletes it with that.
fn missing_owner(resource: &ResourcePlan) -> Option<Value> {
    let (kind, name, uid) = resource.parent.as_ref()?;
    let parent = json!({ "apiVersion": format!("{GROUP}/{VERSION}"), "kind": kind, "name": name, "uid": uid });
    let others = resource.owners.iter().filter(|owner| !owner.api_version.starts_with(GROUP));
    let is_missing = resource.owners.iter().all(|owner| owner.uid != *uid);
    is_missing.then(|| others.map(|owner| json!(owner)).chain([parent]).collect())
}

/// An object that has turned invalid has no `outcome`. It keeps its namespace, so that nobody takes it
/// meanwhile.
fn wanted(resource: &ResourcePlan, outcome: Option<&Outcome>, now: Timestamp) -> Status {
    let stored = &resource.stored;
    let namespace = outcome.map_or(&stored.namespace, |outcome| &outcome.namespace).clone();
    // Ready only once this replica serves it, so that a command which waits can be followed by a call.
    let is_served = resource.is_served && namespace == stored.namespace;
    let pending = NotReady::new(PROVISIONING, ABOUT_TO_BE_SERVED);
    let not_ready =
        outcome.and_then(|outcome| outcome.not_ready.as_ref()).or(resource.not_ready.as_ref());
    let not_ready = not_ready.or((outcome.is_some() && !is_served).then_some(&pending));
    let status = if not_ready.is_some() { "False" } else { "True" };
    let unchanged = stored.conditions.iter().find(|condition| condition.status == status);
    let this_second = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let ready = Condition {
        kind: "Ready".into(),
        status: status.into(),
        reason: not_ready.map_or("Ready", |not_ready| not_ready.reason).into(),
        message: not_ready.map(|not_ready| not_ready.message.clone()).unwrap_or_default(),
        observed_generation: resource.generation,
        last_transition_time: unchanged
            .map_or(this_second, |condition| condition.last_transition_time),
    };
    let held = |resolved: &Option<Vec<String>>, stored: &Vec<String>| {
        resolved
            .clone()
            .unwrap_or_else(|| if outcome.is_some() { Vec::new() } else { stored.clone() })
    };
    Status {
        namespace,
        keys: held(&resource.keys, &stored.keys),
        holds: held(&resource.holds, &stored.holds),
        deletion_policy: outcome
            .and_then(|outcome| outcome.deletion_policy)
            .unwrap_or(stored.deletion_policy),
        conditions: vec![ready],
    }
}

fn event(before: &Status, after: &Status) -> Option<Event> {
    let Condition { status, reason, message, .. } = after.conditions.first()?;
    let is_news = before
        .conditions
        .first()
        .is_none_or(|old| (&old.reason, &old.message) != (reason, message));
    let is_routine = [ABOUT_TO_BE_SERVED, WAITING_FOR_QUOTA].contains(&message.as_str());
    let note = &message[..message.floor_char_boundary(MAX_NOTE_BYTES)];
    (is_news && !is_routine).then(|| Event {
        type_: if status == "True" { EventType::Normal } else { EventType::Warning },
        reason: reason.clone(),
        note: Some(if note.is_empty() { "The resource is ready" } else { note }.into()),
        action: "Reconcile".into(),
        secondary: None,
    })
}

/// The Events of cluster-wide objects go to the namespace `default`. If that is a tenant's, they would
/// tell it of the others.
async fn publish(context: &Context, resource: &ResourcePlan, event: &Event) {
    if context.controller.directory.get().owner("default").is_some() {
        return;
    }
    let about = ObjectReference {
        api_version: Some(format!("{GROUP}/{VERSION}")),
        kind: Some(resource.kind.into()),
        name: Some(resource.name.clone()),
        uid: Some(resource.uid.clone()),
        ..ObjectReference::default()
    };
    // A recorder that is kept would merge this into an earlier Event with another message.
    let recorder = Recorder::new(context.controller.client.clone(), "sandgate".into());
    if let Err(error) = recorder.publish(event, &about).await {
        warn!(%error, "cannot write an Event about {} {}", resource.kind, resource.name);
    }
}
