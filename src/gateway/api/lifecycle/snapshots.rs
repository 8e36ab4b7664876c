//! Who made which snapshot.
//!
//! The server's row has no place for that, so it is a label on the SandboxSnapshot that the server
//! makes for the row. A snapshot with no such label is nobody's own.

use std::{collections::HashSet, time::Duration};

use http::{Response, StatusCode};
use sandgate_tenancy::{MAKER_LABEL, Maker};
use sandgate_webhook::Kind;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{
    gateway::{
        api::policy,
        authz::Grant,
        error::ApiError,
        upstream::{Call, locate::Locator, response},
    },
    k8s::{Collection, Object},
    net::body::{self, Body},
    util::counter::Permit,
};

/// Server 1.3.1 makes the object just after it has responded.
const WAIT: Duration = Duration::from_secs(5);

/// Earlier ones work on two snapshots at a time. So many of a tenant's are waited for so long.
const MAX_LATE: u32 = 16;
const LATE_WAIT: Duration = Duration::from_secs(60 * 60);

pub fn object_name(id: &str) -> String {
    format!("osb-snap-{}", id.replace('-', ""))
}

/// The names of the SandboxSnapshots that `maker` made.
pub async fn made_by(maker: &Maker, all: Collection) -> kube::Result<HashSet<String>> {
    let own = all.metadata_only().labels(&format!("{MAKER_LABEL}={}", maker.as_str()));
    let mut names = HashSet::new();
    own.each(|object: Object| _ = names.insert(object.metadata.name)).await?;
    Ok(names)
}

/// Takes the response to a create. A caller of the scope `own` waits for the label, since it could
/// neither use nor delete the snapshot without.
pub async fn record_maker(
    call: &Call<'_>,
    grant: &Grant,
    locator: &Locator,
    response: Response<Body>,
) -> Result<Response<Body>, ApiError> {
    if !response.status().is_success() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let text = response::read(body, WAIT).await?;
    let id = policy::sandbox_id(&text).ok_or(ApiError::ServerFailed)?;
    let all = locator.collection(Kind::SandboxSnapshot, grant.tenant.namespace.as_str());
    let late = call.usage.unlabelled_snapshots.try_acquire(MAX_LATE);
    let labelling =
        tokio::spawn(label(all, object_name(&id), Maker::of(&grant.principal.subject), late));
    if grant.owner.is_some() && !matches!(timeout(WAIT, labelling).await, Ok(Ok(true))) {
        let message = format!("Snapshot {id} has not started. It will be in your list if it does.");
        return Err(ApiError::Cluster(StatusCode::GATEWAY_TIMEOUT, "UPSTREAM_TIMEOUT", message));
    }
    Ok(Response::from_parts(head, body::whole(text)))
}

async fn label(all: Collection, name: String, maker: Maker, late: Option<Permit>) -> bool {
    let attempts = async {
        let mut pause = Duration::from_millis(20);
        loop {
            match all
                .patch_metadata(&name, json!({ "labels": { MAKER_LABEL: maker.as_str() } }))
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => sleep(pause).await,
                outcome => return outcome.map_err(|error| error.to_string()),
            }
            pause = (pause * 3 / 2).min(WAIT * 6);
        }
    };
    let outcome = timeout(if late.is_some() { LATE_WAIT } else { WAIT }, attempts).await;
    let outcome = outcome.unwrap_or(Err("the server did not make it".into()));
    outcome.inspect_err(|cause| warn!(name, cause, "cannot record who made a snapshot")).is_ok()
}
