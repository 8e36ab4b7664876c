//! Connections to OpenSandbox servers and to sandboxes.
//!
//! They use HTTP/1.1, the only version that the server speaks. It also gives each stream a
//! connection of its own, so one tenant's stalled download cannot hold up another's request.

mod link;
mod streamed;

use std::{error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use dashmap::DashMap;
use http::{Request, Response};
use http_body_util::Either;
use rustls::{ClientConfig, pki_types::ServerName};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsConnector;
use uuid::Uuid;

use self::link::Link;
use super::{
    headers,
    refusal::Refusal,
    share::{Held, Thing, Usage},
};
use crate::net::body::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Below uvicorn's 5 s and the server's default of 30 s. A write that meets a closing connection
/// cannot be repeated, so we are the ones to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Connections that wait for another request.
pub struct Pool {
    idle: DashMap<Destination, Vec<Idle>, foldhash::fast::RandomState>,
    count: Arc<Usage>,
    most: u32,
}

/// An address passes from one pod to the next, so a connection is only ever used for one `owner`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Destination {
    pub address: SocketAddr,
    pub owner: Uuid,
}

struct Idle {
    link: Link,
    since: Instant,
    _counted: Held,
}

impl Pool {
    pub fn new(most: u32) -> Arc<Self> {
        let pool = Arc::new(Self { idle: DashMap::default(), count: Arc::default(), most });
        let swept = pool.clone();
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                swept.idle.retain(|_, links| {
                    links.retain(|it| it.since.elapsed() < IDLE_TIMEOUT);
                    !links.is_empty()
                });
            }
        });
        pool
    }

    fn take(&self, destination: &Destination) -> Option<Link> {
        Some(self.idle.get_mut(destination)?.pop()?.link)
    }

    fn put(&self, destination: Destination, link: Link) {
        let (_counted, before) = self.count.take(Thing::Connection);
        if before < self.most {
            let idle = Idle { link, since: Instant::now(), _counted };
            self.idle.entry(destination).or_default().push(idle);
        }
    }
}

pub struct Client {
    pub pool: Arc<Pool>,
    pub destination: Destination,
    /// With the name that the certificate must have.
    pub tls: Option<(Arc<ClientConfig>, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    Fresh,
}

/// A failed exchange: what to tell the caller, and the cause for the operator.
pub struct Failure {
    pub refusal: Refusal,
    pub cause: String,
    /// It met a pooled connection, which the other end may have been closing.
    pub reused: bool,
}

impl Failure {
    pub fn new(refusal: Refusal, cause: String) -> Self {
        Self { refusal, cause, reused: false }
    }

    fn of(refusal: Refusal, error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        Self::new(refusal, causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.clone(), refusal.to_string())
    }
}

impl Client {
    /// Sends the request at most once, and follows no redirect.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        connection: Connection,
    ) -> Result<Response<Body>, Failure> {
        let pool = (connection == Connection::Pooled).then_some(&self.pool);
        let uploads = matches!(request.body(), Either::Right(_));
        loop {
            let idle = pool.and_then(|pool| pool.take(&self.destination));
            let (reused, mut link) = match idle {
                Some(link) => (true, link),
                None => (false, Box::pin(self.connect()).await?),
            };
            match link.send(request).await {
                Ok(response) if headers::is_coded(response.headers()) => {
                    return Err(Refusal::ServerFailed.into());
                }
                Ok(response) if uploads => {
                    let finished = Box::pin(link.finish(response)).await;
                    return finished.map_err(|error| Failure::of(Refusal::ServerFailed, &error));
                }
                Ok(response) => return Ok(link.deliver(response, pool, self.destination)),
                Err(mut error) => match error.take_message() {
                    // The other end had closed it, and none of the request has left.
                    Some(unsent) if reused => request = unsent,
                    _ => {
                        let error = error.into_error();
                        let reused = reused && !error.is_parse();
                        let failure = Failure::of(Refusal::ServerFailed, &error);
                        return Err(Failure { reused, ..failure });
                    }
                },
            }
        }
    }

    async fn connect(&self) -> Result<Link, Failure> {
        let connecting = async {
            let stream = TcpStream::connect(self.destination.address).await?;
            stream.set_nodelay(true)?;
            let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
            SockRef::from(&stream).set_tcp_keepalive(&probes)?;
            let Some((config, name)) = &self.tls else { return Link::over(stream).await };
            let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
            Link::over(TlsConnector::from(config.clone()).connect(name, stream).await?).await
        };
        let link =
            timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
        link.map_err(|error| Failure::of(Refusal::ServerDown, &error))
    }
}
