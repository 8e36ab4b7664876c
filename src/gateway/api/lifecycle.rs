//! The OpenSandbox server's own API: sandboxes, snapshots and templates.

mod catalog;
mod endpoint;
mod maker;
mod own_create;
mod screen;
mod snapshots;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, header::ACCEPT_ENCODING};
use hyper::body::Body as _;
use sandgate_webhook::Verdict;

use self::catalog::Table;
use super::{policy, tokens::Tokens};
use crate::{
    audit::Entry,
    directory::admission_state::AdmissionState,
    gateway::{
        authz::Grant,
        error::ApiError,
        limits::InFlight,
        route::{
            LifecycleOperation::{
                CreateSandbox, CreateSnapshot, GetSandbox, ListSandboxes, PatchMetadata,
            },
            Operation,
        },
        upstream::{Call, client::Payload, exchange, locate::Locator, response},
    },
    net::{
        IncomingRequest,
        body::{self, Body},
    },
};

pub struct Lifecycle {
    pub admission: AdmissionState,
    /// These two are absent with no cluster.
    pub cluster: Option<kube::Client>,
    pub locator: Option<Locator>,
    pub tokens: Option<Arc<Tokens>>,
    /// Whether endpoints point at the gateway.
    pub serves_endpoints: bool,
    pub max_body_bytes: usize,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
}

impl Lifecycle {
    /// Screens the request, sends it to the tenant's server, and relays the response. `in_flight` is
    /// held until that has been streamed.
    pub async fn serve(
        &self,
        mut call: Call<'_>,
        request: IncomingRequest,
        in_flight: InFlight,
        record: &mut Entry<'_>,
    ) -> Result<Response<Body>, ApiError> {
        let operation = call.permit.operation();
        // If sandgate dies while the server waits for the pod, this says who asked.
        if operation == CreateSandbox {
            record.announce("sandbox.creating").await.map_err(|_| ApiError::AuditDown)?;
        }
        // Some responses are read on their way back.
        call.headers.remove(ACCEPT_ENCODING);
        let endpoint = self.gateway_endpoint(&call).await?;
        let owner = call.permit.grant.as_ref().and_then(|grant| grant.owner.as_ref());
        let uri = match (&endpoint, owner) {
            (Some(endpoint), _) => &endpoint.uri_at_server,
            (_, Some(owner)) if operation == ListSandboxes => &maker::only_of(call.uri, owner)?,
            _ => call.uri,
        };
        let call = &Call { uri, ..call };
        let grant = call.permit.grant.as_ref();
        let tenant = grant.map(|grant| &grant.tenant);
        // Read whole before anything is sent, so that the server never waits on a caller.
        let (method, body) = (request.method().clone(), request.into_body());
        // An unauthenticated client must not be able to keep a slot by sending slowly.
        if tenant.is_none() && !body.is_end_stream() {
            return Err(ApiError::Malformed("This route takes no body."));
        }
        let body = body::read(body, self.max_body_bytes, self.client_timeout).await;
        let mut body =
            body.map_err(|error| ApiError::of_callers_body(error, self.max_body_bytes))?;
        let warnings = match grant {
            Some(grant) => self.screen(call, grant, &mut body).await?,
            None => Vec::new(),
        };
        record.decision = if warnings.is_empty() { Verdict::Allow } else { Verdict::Warn };
        record
            .rules
            .extend(warnings.iter().map(|warning| warning.rule.id()).collect::<BTreeSet<_>>());

        let limit = if operation.is_slow() { self.long_timeout } else { self.request_timeout };
        let mut outgoing = call.outgoing(method, Payload::Whole(body.clone()), limit);
        let (response, slots) = exchange::with_server(call, &mut outgoing).await?;

        let inspect = |text: Bytes| {
            if operation == CreateSandbox {
                record.name = policy::sandbox_id(&text).map(|id| id.as_str().into());
            }
            let Ok(error) = serde_json::from_slice(&text) else { return Ok(text) };
            let pool = || policy::refused_pool(&error, &body, tenant?, &self.admission);
            policy::quoted_denial(&error).or_else(pool).map_or(Ok(text), Err)
        };
        let mut response =
            response::of_server(call, response, self.request_timeout, inspect).await?;
        if let Some(endpoint) = &endpoint {
            response = self.point_at_gateway(endpoint, response, record).await?;
        }
        if let Some(grant) = grant {
            response = self.finish(call, grant, response).await?;
        }
        let limited = |body| body::relay(body, |relay| relay.stall_limit(self.request_timeout));
        Ok(response.map(|body| body::holding(limited(body), (in_flight, slots))))
    }

    /// Does what the operation needs once the server has responded.
    async fn finish(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        response: Response<Body>,
    ) -> Result<Response<Body>, ApiError> {
        let (operation, time) = (call.permit.operation(), self.request_timeout);
        match (operation, Table::listed_by(operation), &self.locator) {
            (_, Some(table), _) => {
                let query = call.uri.query().unwrap_or_default();
                self.catalog(call, grant).await?.page(table, query, response, time).await
            }
            (Operation::Lifecycle(CreateSnapshot), _, Some(locator)) => {
                snapshots::record_maker(call, grant, locator, response).await
            }
            (
                Operation::Lifecycle(CreateSandbox | GetSandbox | ListSandboxes | PatchMetadata),
                ..,
            ) => maker::hide(response, time).await,
            _ => Ok(response),
        }
    }
}
