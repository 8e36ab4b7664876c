//! Connections to OpenSandbox servers.
//!
//! They use HTTP/1.1, the only version that the server speaks. It also gives each stream a
//! connection of its own, so one tenant's stalled download cannot hold up another's request.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    iter::{Once, once},
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, dns::Name},
    },
    rt::{TokioExecutor, TokioTimer},
};
use rustls::ClientConfig;
use sandgate_tenancy::Origin;

use super::refusal::Refusal;
use crate::net::body::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Below uvicorn's 5 s and the server's default of 30 s. A write that meets a closing connection
/// cannot be repeated, so we are the ones to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Client {
    pooled: legacy::Client<HttpsConnector<HttpConnector<Always>>, Body>,
    fresh: legacy::Client<HttpsConnector<HttpConnector<Always>>, Body>,
}

#[derive(Clone, Copy)]
pub enum Connection {
    Pooled,
    Fresh,
}

/// A failed exchange: what to tell the caller, and the cause for the operator.
pub struct Failure {
    pub refusal: Refusal,
    pub cause: String,
}

pub fn uri(origin: &Origin, path_and_query: &str) -> Result<Uri, Refusal> {
    let builder = Uri::builder().scheme(origin.scheme().clone());
    let uri = builder.authority(origin.authority().clone()).path_and_query(path_and_query).build();
    uri.map_err(|_| Refusal::Malformed("The path or query is not valid."))
}

/// Resolves the server's name to one replica. The name still goes into `Host` and the TLS check.
#[derive(Clone)]
struct Always(SocketAddr);

impl tower::Service<Name> for Always {
    type Response = Once<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(once(self.0)))
    }
}

impl Client {
    pub fn new(address: SocketAddr, tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(Always(address));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self {
            pooled: builder.build(connector.clone()),
            fresh: builder.pool_max_idle_per_host(0).build(connector),
        }
    }

    /// Sends the request at most once, and follows no redirect.
    pub async fn send(
        &self,
        request: Request<Body>,
        connection: Connection,
    ) -> Result<Response<Incoming>, Failure> {
        let client = match connection {
            Connection::Pooled => &self.pooled,
            Connection::Fresh => &self.fresh,
        };
        client.request(request).await.map_err(|error| {
            let refusal =
                if error.is_connect() { Refusal::ServerDown } else { Refusal::ServerFailed };
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
            Failure { refusal, cause: causes.last().map(ToString::to_string).unwrap_or_default() }
        })
    }
}
