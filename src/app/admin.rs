//! The operator's port. Nothing here asks an OpenSandbox server: admission must work without one.

use std::sync::{Arc, atomic::Ordering};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use sandgate_tenancy::Directory;
use tokio_util::sync::CancellationToken;

use crate::{
    audit::Audit,
    directory::admission_state::AdmissionState,
    k8s::Namespaces,
    metrics::METRICS,
    net::{
        Handler, IncomingRequest, Peer,
        body::{self, Body},
    },
    util::watched::Watched,
};

pub struct Admin {
    pub stopping: CancellationToken,
    pub audit: Audit,
    pub directory: Arc<Watched<Directory>>,
    /// Absent with no cluster.
    pub namespaces: Option<Arc<Watched<Namespaces>>>,
    pub admission: Option<AdmissionState>,
}

impl Admin {
    fn metrics(&self) -> Response<Body> {
        METRICS.audit_writable.set(self.audit.is_writable().into());
        METRICS.audit_lost.inner().store(self.audit.lost(), Ordering::Relaxed);
        let mut response = Response::new(body::whole(METRICS.encode()));
        let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
        response
    }
}

impl Handler for Admin {
    async fn handle(self: &Arc<Self>, request: IncomingRequest, _: Arc<Peer>) -> Response<Body> {
        let syncing = || self.namespaces.as_ref().is_some_and(|watched| watched.get().is_none());
        let (status, text) = match request.uri().path() {
            "/metrics" => return self.metrics(),
            "/audit/head" => return Response::new(body::whole(format!("{}\n", self.audit.head()))),
            "/readyz" if self.stopping.is_cancelled() => {
                (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
            }
            "/readyz" if self.directory.get().partial => {
                (StatusCode::SERVICE_UNAVAILABLE, "waiting for the cluster's tenants\n")
            }
            "/readyz" if syncing() => {
                (StatusCode::SERVICE_UNAVAILABLE, "waiting for the cluster's namespaces\n")
            }
            "/readyz"
                if self.admission.as_ref().is_some_and(|admission| !admission.is_listed()) =>
            {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "waiting for the cluster's sandboxes and snapshots\n",
                )
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
            _ => (
                StatusCode::NOT_FOUND,
                "this port serves /healthz, /readyz, /metrics and /audit/head\n",
            ),
        };
        let mut response = Response::new(body::whole(text));
        *response.status_mut() = status;
        response
    }
}
