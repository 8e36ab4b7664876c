//! The operator's port. Nothing here asks an OpenSandbox server: admission must work without one.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;

use crate::{
    audit::Audit,
    cluster::{Namespaces, Sandboxes},
    live::Live,
    net::{
        Handler, Peer, RequestBody,
        body::{self, Body},
    },
};

pub struct Admin {
    pub stopping: CancellationToken,
    pub audit: Audit,
    /// Present when sandgate needs to know them.
    pub namespaces: Option<Arc<Live<Namespaces>>>,
    pub sandboxes: Option<Arc<Sandboxes>>,
}

impl Handler for Admin {
    async fn handle(self: &Arc<Self>, request: Request<RequestBody>, _: Peer) -> Response<Body> {
        let syncing = || self.namespaces.as_ref().is_some_and(|live| live.get().is_none());
        let (status, text) = match request.uri().path() {
            "/audit/head" => return Response::new(body::whole(format!("{}\n", self.audit.head()))),
            "/readyz" if self.stopping.is_cancelled() => {
                (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
            }
            "/readyz" if syncing() => {
                (StatusCode::SERVICE_UNAVAILABLE, "waiting for the cluster's namespaces\n")
            }
            "/readyz" if self.sandboxes.as_ref().is_some_and(|it| !it.is_listed()) => {
                (StatusCode::SERVICE_UNAVAILABLE, "waiting for the cluster's sandboxes\n")
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "this port serves /healthz, /readyz and /audit/head\n"),
        };
        let mut response = Response::new(body::whole(text));
        *response.status_mut() = status;
        response
    }
}
