//! The gateway: decides who is calling, and which namespace the call lands in.
//!
//! [`Gateway::serve`] reads from top to bottom: authenticate, route, choose the namespace, limit,
//! authorize, forward. Forwarding needs the permit or the grant that only authorizing makes.

mod admit;
mod answer;
mod authenticate;
mod authorize;
mod caller;
mod catalog;
mod client;
mod delegate;
mod direct;
mod edge;
mod exchange;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod headers;
mod kubernetes;
mod locate;
mod outgoing;
pub mod publish;
mod rate;
mod refusal;
mod replica;
mod route;
mod screen;
mod secret;
mod self_service;
mod server;
mod share;
mod snapshot;
mod tunnel;

use std::sync::Arc;

use http::{Response, StatusCode};
use hyper::body::Body as _;
use jiff::Timestamp;
use sandgate_tenancy::{KeyDigest, Seat, access::Role};
use sandgate_webhook::Verdict;

use self::{
    authenticate::Authenticator,
    authorize::{Grant, Outcome, authorize},
    caller::Caller,
    client::Pool,
    direct::Direct,
    forward::{Call, Forwarder},
    headers::Envelope,
    kubernetes::{Kubernetes, path::What},
    locate::Locator,
    refusal::Refusal,
    route::{Class, Effect},
    self_service::SelfService,
    server::Servers,
    share::{Allowance, InFlight, LARGE_BODY_BYTES, Usage},
    snapshot::Snapshot,
};
pub use self::{
    direct::private_ranges, locate::LOOKUP_REASONS, refusal::RULES, secret::UpstreamSecret,
    share::PerLane,
};
use crate::{
    audit::{Audit, Record},
    config,
    live::Live,
    net::{
        Asked, Drain,
        body::{self, Body},
    },
    rulebook::Rulebook,
    tenants::resources::Views,
};

pub struct Gateway {
    snapshot: Arc<Live<Snapshot>>,
    authenticator: Authenticator,
    forwarder: Forwarder,
    kubernetes: Option<Kubernetes>,
    self_service: Option<SelfService>,
    audit: Audit,
    large_bodies: Arc<Usage>,
    /// Whether callers reach us, or the proxy in front of us, over TLS.
    secure: bool,
}

/// What is known about a request once its caller has been looked for.
struct Visit<'a> {
    /// One for the whole decision, taken anew for each request on a connection.
    snapshot: Arc<Snapshot>,
    caller: Result<&'a Caller, Refusal>,
    envelope: &'a Envelope,
    /// Whether the gateway may have to hold a large body for it.
    large_body: bool,
    record: &'a mut Record,
    effect: &'a mut Effect,
}

impl Gateway {
    /// Starts the tasks that follow the directory and check the servers.
    pub fn start(
        config: config::Gateway,
        secret: Option<UpstreamSecret>,
        cluster: Option<kube::Client>,
        views: Option<Views>,
        rulebook: Rulebook,
        audit: Audit,
        drain: Drain,
    ) -> anyhow::Result<Self> {
        let upstream = config.upstream;
        let (tls, timeout, capacity) = (upstream.tls, upstream.request_timeout, upstream.capacity);
        let pool = Pool::new(config.max_connections / 8);
        let servers = Servers::new(server::Settings { tls: tls.into(), pool, timeout, capacity });
        let watched = cluster.clone().zip(rulebook.sandboxes.clone());
        let snapshot =
            snapshot::follow(rulebook.directory.clone(), servers.clone(), upstream.shared, secret);
        // Only now does it know the servers to check first.
        crate::supervisor::spawn(
            "checking servers",
            servers.keep_checking(upstream.check_interval),
        );
        let (client_timeout, request_timeout) = (config.patience.stall, upstream.request_timeout);
        let served = cluster.clone().filter(|_| config.kubernetes_api);
        Ok(Self {
            kubernetes: served.map(|client| Kubernetes { client, client_timeout, request_timeout }),
            self_service: cluster
                .clone()
                .zip(views)
                .map(|(client, views)| SelfService::new(client, views, client_timeout)),
            authenticator: Authenticator::new(config.authentication, cluster.clone())?,
            forwarder: Forwarder {
                rulebook,
                snapshot: snapshot.clone(),
                cluster,
                locator: watched.map(|(client, sandboxes)| Locator::start(client, sandboxes)),
                direct: config.pod_cidrs.map(|ranges| Direct::new(ranges, config.max_connections)),
                drain,
                max_body_bytes: config.max_body_bytes,
                client_timeout,
                request_timeout,
                long_timeout: upstream.long_timeout,
            },
            snapshot,
            audit,
            large_bodies: Arc::default(),
            secure: config.tls.is_some() || config.behind_tls_proxy,
        })
    }

    async fn serve(
        &self,
        request: Asked,
        envelope: &Envelope,
        record: &mut Record,
        effect: &mut Effect,
    ) -> Result<Response<Body>, Refusal> {
        let snapshot = self.snapshot.get();
        let directory =
            Some(&snapshot.directory).filter(|it| !it.partial).ok_or(Refusal::Loading)?;
        let now = Timestamp::now();
        let identity =
            self.authenticator.identify(request.headers(), &envelope.peer, directory, now).await;
        let caller = identity.map(|identity| Caller::new(identity, directory, now));
        record.policy = Some(directory.digest);
        if let Ok(Caller { identity, .. }) = &caller {
            (record.subject, record.auth) =
                (Some((*identity.principal.subject).into()), Some(identity.auth));
        }
        let large_body = caller.is_ok()
            && request.body().size_hint().upper().is_none_or(|it| it > LARGE_BODY_BYTES);
        let visit = Visit {
            snapshot,
            caller: caller.as_ref().map_err(Clone::clone),
            envelope,
            large_body,
            record,
            effect,
        };
        if visit.record.request_id.is_none() {
            visit.record.request_id =
                visit.loggable(envelope.request_id.to_str().ok()).map(Into::into);
        }
        if kubernetes::path::is_ours(request.uri().path()) {
            Box::pin(self.kubernetes_api(request, visit)).await
        } else {
            self.lifecycle_api(request, visit).await
        }
    }

    async fn lifecycle_api(
        &self,
        mut request: Asked,
        mut visit: Visit<'_>,
    ) -> Result<Response<Body>, Refusal> {
        let uri = request.uri().clone();
        let target = route::resolve(request.method(), uri.path());
        let seat = visit.caller.clone().and_then(|caller| caller.choose(request.headers(), None));
        let mut public = false;
        if let Ok(target) = &target {
            visit.note(target.route.operation, target.name, target.effect(request.headers()));
            visit.large_body &= target.route.class != Class::Proxy;
            public = matches!(target.route.class, Class::Public | Class::Login);
        }
        let (in_flight, usage) = self.limit(&mut visit, seat.as_ref().ok().copied(), public)?;
        let host = headers::check(&request, &visit.envelope.peer)?;
        let outcome = authorize(
            target,
            visit.caller.clone(),
            seat.clone(),
            request.headers(),
            &visit.snapshot,
        )?;
        self.require_audit(&visit)?;
        if let (Ok(caller), Ok(seat), false) = (
            &visit.caller,
            seat,
            public || matches!(outcome, Outcome::Answer(_) | Outcome::SetDefault(_)),
        ) {
            self.accept_invitation(caller, seat).await;
        }

        let Visit { envelope, record, snapshot, .. } = visit;
        drop(snapshot);
        match outcome {
            Outcome::Forward(permit) => {
                // If sandgate dies while the server waits for the pod, this says who asked.
                if permit.target.route.creates_sandbox() {
                    let mut intent = record.clone();
                    (intent.operation, intent.decision) =
                        (Some("sandbox.creating"), Verdict::Allow);
                    Box::pin(async { self.audit.begin(intent).commit().await })
                        .await
                        .map_err(|_| Refusal::AuditDown)?;
                }
                let mut call = Call::new(permit, &usage, envelope, host, &uri, &mut request);
                self.forwarder.forward(&mut call, request, in_flight, record).await
            }
            Outcome::Pools(target, grant) => {
                let kubernetes = self.kubernetes.as_ref().ok_or(Refusal::SharedPools)?;
                record.decision = Verdict::Allow;
                Box::pin(kubernetes.pools(target.name, &grant, request)).await
            }
            Outcome::SelfService(target, grant) => {
                let service = self.self_service.as_ref().ok_or(Refusal::UnknownRoute)?;
                record.decision = Verdict::Allow;
                Box::pin(service.serve(&target, &grant, request, record)).await
            }
            Outcome::SetDefault(acceptance) => {
                let service = self.self_service.as_ref().ok_or(Refusal::UnknownRoute)?;
                record.decision = Verdict::Allow;
                Box::pin(service.accept(acceptance)).await?;
                Ok(self_service::no_content())
            }
            Outcome::Answer(json) => {
                record.decision = Verdict::Allow;
                Ok(body::json(StatusCode::OK, &json))
            }
        }
    }

    async fn kubernetes_api(
        &self,
        request: Asked,
        mut visit: Visit<'_>,
    ) -> Result<Response<Body>, Refusal> {
        let uri = request.uri().clone();
        let target = kubernetes::path::resolve(request.method(), uri.path());
        let seat = visit.caller.clone().and_then(|caller| {
            match target.as_ref().map_err(Clone::clone)? {
                target if target.is_for_no_namespace() => {
                    caller.default_seat().ok_or(Refusal::NoTenant)
                }
                target => caller.choose(request.headers(), target.picks(caller)),
            }
        });
        if let Ok(target) = &target {
            let (resource, name) = match target.what {
                What::Objects { resource, name, .. } => (Some(resource), name),
                _ => (None, None),
            };
            visit.note(target.operation, name, target.effect);
            visit.record.kind = resource.map(Into::into);
            let is_view = seat.as_ref().is_ok_and(|it| it.role == Role::View);
            visit.large_body |= is_view && target.is_held_whole(uri.query());
            let foreign = visit
                .caller
                .as_ref()
                .ok()
                .filter(|_| seat.is_err())
                .and_then(|it| target.picks(it));
            visit.record.target_namespace = visit.loggable(foreign).map(Into::into);
        }
        let (in_flight, _) = self.limit(&mut visit, seat.as_ref().ok().copied(), false)?;
        headers::check(&request, &visit.envelope.peer)?;
        let (caller, target) = (visit.caller.clone()?, target?);
        let seat = seat?;
        let grant = Grant::new(caller, seat, target.role)?;
        let kubernetes = self.kubernetes.as_ref().ok_or(Refusal::NotServed)?;
        self.require_audit(&visit)?;

        if !target.is_for_no_namespace() {
            self.accept_invitation(caller, seat).await;
        }

        visit.record.decision = Verdict::Allow;
        // A list of namespaces shows them all, so the loss of any ends it.
        let seats = caller.seats.iter().filter(|it| {
            target.what == What::Namespaces || it.tenant.namespace == grant.tenant.namespace
        });
        let grants = seats
            .map(|seat| Grant::new(caller, seat, Role::View))
            .collect::<Result<Vec<_>, _>>()?;
        let revoked = grants
            .into_iter()
            .map(|grant| Box::pin(snapshot::revoked(self.snapshot.clone(), grant)));
        let revoked = futures_util::future::select_all(revoked);
        let cut = async move {
            let _held = in_flight;
            revoked.await;
        };
        kubernetes.serve(&target, caller, &grant, request, cut).await
    }

    /// Counts the request against its tenant. One that has none counts against the caller's default one,
    /// or against its address.
    fn limit(
        &self,
        visit: &mut Visit,
        seat: Option<&Seat>,
        public: bool,
    ) -> Result<(InFlight, Arc<Usage>), Refusal> {
        let seats = visit.caller.as_ref().map_or(&[][..], |caller| &caller.seats);
        let tenant =
            seat.or_else(|| visit.caller.as_ref().ok()?.default_seat()).map(|seat| &seat.tenant);
        if let Some(tenant) = tenant
            .filter(|it| seat.is_some() || seats.iter().all(|seat| seat.tenant.name == it.name))
        {
            visit.record.tenant = Some(tenant.name.clone());
        }
        visit.record.namespace = seat.map(|seat| seat.tenant.namespace.as_str().into());
        let strangers = &self.authenticator.strangers;
        let standing = tenant.and_then(|it| visit.snapshot.standing(it));
        let (usage, limits) = match standing {
            Some(own) => (&own.usage, &*own.limits),
            None => {
                let allowance = if public { Allowance::PublicRoutes } else { Allowance::Failures };
                strangers.admit(visit.envelope.peer.remote.ip(), allowance)?;
                (&strangers.usage, &strangers.limits)
            }
        };
        let of_project = standing.and_then(|it| it.of_project.as_ref()).zip(tenant);
        let own = of_project.map(|(usage, project)| usage.admit(&project.limits, None));
        let own = own.transpose()?.map(Box::new);
        let mut in_flight = usage.admit(limits, visit.large_body.then_some(&self.large_bodies))?;
        in_flight.of_project = own;
        in_flight.connection =
            tenant.map(|it| visit.envelope.peer.connection.used_by(it.name.as_str()));
        Ok((in_flight, usage.clone()))
    }

    /// If it cannot be noted the call goes on, and the next one tries again.
    async fn accept_invitation(&self, caller: &Caller, seat: &Seat) {
        if let Some((service, acceptance)) = self.self_service.as_ref().zip(caller.accepts(seat)) {
            let _ = Box::pin(service.accept(acceptance)).await;
        }
    }

    fn require_audit(&self, visit: &Visit) -> Result<(), Refusal> {
        if *visit.effect == Effect::Write && !self.audit.is_writable() {
            Err(Refusal::AuditDown)
        } else {
            Ok(())
        }
    }
}

impl Visit<'_> {
    fn note(&mut self, operation: &'static str, name: Option<&str>, effect: Effect) {
        self.record.operation = Some(operation);
        self.record.name = self.loggable(name).map(Into::into);
        if self.caller.is_ok() {
            (*self.effect, self.record.write) = (effect, effect != Effect::Read);
        }
    }

    /// Swapped arguments put a key where an id belongs, and the id where the key does.
    fn loggable<'t>(&self, text: Option<&'t str>) -> Option<&'t str> {
        let is_key = |text: &str| {
            self.snapshot.directory.credential(&KeyDigest::of(text.as_bytes())).is_some()
        };
        text.filter(|text| self.caller.is_ok() && !is_key(text))
    }
}
