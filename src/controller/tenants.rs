//! Provisions a namespace for each tenant and project, and writes the status that says so.
//!
//! kube's [`Controller`] reconciles each tenant by itself, with all of its projects and memberships.
//! [`triggers`] tells it which tenant a change concerns, so a new sandbox costs the same however many
//! tenants there are. A change to a tenant builds the whole plan anew, and only what differs is reconciled.

mod allot;
mod claim;
mod demand;
mod fence;
mod inherit;
mod namespaces;
mod plan;
mod quota;
mod reconcile;
mod status;
#[cfg(test)]
mod testing;
mod triggers;

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use dashmap::{DashMap, DashSet};
use futures_util::StreamExt;
use kube::{
    Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector,
    },
};
use sandgate_tenancy::{
    Directory,
    file::Reserved,
    resources::{Inherit, Tenant},
};
use tokio::{sync::mpsc, time::sleep};
use tracing::debug;

pub use self::{claim::FILE_PREFIX, demand::Demand};
use self::{namespaces::Namespaces, plan::Plan, reconcile::Observed, triggers::Stores};
use super::leader::Leader;
use crate::{config::Provisioning, directory::resources::Views, util::watched::Watched};

const CONCURRENCY: u16 = 16;

/// What failed is tried again after this long, and then after twice as long each time.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(16);

/// Inherited Secrets are not watched, since that would take access to all Secrets.
const COPY_INTERVAL: Duration = Duration::from_secs(10);

/// Only its name counts. A tenant of the file has one too, though it has no resource.
type TenantKey = PartialObjectMeta<Tenant>;

pub struct TenantController {
    pub client: Client,
    pub leader: Leader,
    pub provisioning: Provisioning,
    pub reserved: Reserved,
    pub own_user: String,
    pub file: Arc<Watched<Directory>>,
    pub directory: Arc<Watched<Directory>>,
    /// Absent when only the file's tenants are provisioned.
    pub views: Option<Views>,
}

/// What all reconciliations share.
struct Context {
    controller: TenantController,
    stores: Stores,
    /// Under one lock, so that no claim is judged by a plan that is older than the namespaces' labels.
    state: RwLock<(Plan, Namespaces)>,
    /// How often in a row each tenant has failed.
    failures: DashMap<String, u32>,
    /// The tenants that cannot have the namespace that they ask for, which another's change may free.
    waiting: DashSet<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the tenant is not as it should be yet")]
struct Unfinished {
    /// When it is due again in any case.
    within: Option<Duration>,
}

impl TenantController {
    /// A replica that never leads watches nothing for this.
    pub async fn run(self) {
        while !self.leader.is_leader() {
            sleep(Duration::from_millis(100)).await;
        }
        let context = Arc::new(Context {
            stores: Stores::start(&self.client),
            controller: self,
            state: RwLock::default(),
            failures: DashMap::new(),
            waiting: DashSet::new(),
        });
        let ((keys, writer), (sender, mut due)) = (reflector::store(), mpsc::unbounded_channel());
        let due = futures_util::stream::poll_fn(move |cx| due.poll_recv(cx)).map(Ok);
        let reconciling = Controller::for_stream(due, keys)
            .with_config(controller::Config::default().concurrency(CONCURRENCY))
            .run(reconcile, back_off, context.clone())
            .for_each(async |outcome| debug!(?outcome, "reconciled a tenant"));
        tokio::select! {
            () = reconciling => {}
            () = triggers::follow(&context, writer, sender) => {}
        }
    }
}

async fn reconcile(key: Arc<TenantKey>, context: Arc<Context>) -> Result<Action, Unfinished> {
    let (name, controller) = (key.name_any(), &context.controller);
    let (plan, claims, observed) = {
        let (plan, namespaces) = &*context.state.read().unwrap_or_else(PoisonError::into_inner);
        let Some(tenant) = plan.tenants.get(&name) else { return Ok(Action::await_change()) };
        // The lease may come back before `triggers` has noticed that it was gone.
        if !controller.leader.is_leader() {
            return Ok(Action::requeue(FIRST_RETRY));
        }
        let claim = |desired| claim::choose(desired, namespaces, &plan.holders);
        let claims: Vec<_> = tenant.namespaces.iter().map(claim).collect();
        let observed = Observed::of(&tenant.namespaces, &claims, namespaces, &context.stores);
        (tenant.clone(), claims, observed)
    };
    if claims.iter().any(Result::is_err) {
        context.waiting.insert(name.clone());
    }

    let outcomes = controller.reconcile(&plan.namespaces, claims, &observed).await;
    let is_written = status::write(&context, &plan.resources, &outcomes).await;

    let inherits = plan.namespaces.iter().any(|desired| desired.inherit != Inherit::default());
    let within = inherits.then_some(COPY_INTERVAL);
    if !is_written || outcomes.iter().any(|outcome| outcome.not_ready.is_some()) {
        return Err(Unfinished { within });
    }
    context.failures.remove(&name);
    Ok(within.map_or_else(Action::await_change, Action::requeue))
}

fn back_off(key: Arc<TenantKey>, error: &Unfinished, context: Arc<Context>) -> Action {
    let mut failures = context.failures.entry(key.name_any()).or_default();
    let delay = retry_delay(*failures, error.within);
    *failures = failures.saturating_add(1);
    Action::requeue(delay)
}

fn retry_delay(earlier_failures: u32, within: Option<Duration>) -> Duration {
    let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(earlier_failures));
    delay.min(within.unwrap_or(LAST_RETRY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_limit() {
        let seconds = |failures| retry_delay(failures, None).as_secs_f32();
        assert_eq!([0, 1, 2, 5, 6, u32::MAX].map(seconds), [0.5, 1.0, 2.0, 16.0, 16.0, 16.0]);
        assert_eq!(retry_delay(6, Some(COPY_INTERVAL)), COPY_INTERVAL);
    }
}
