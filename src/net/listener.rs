//! Accepts connections and serves HTTP/1.1 and HTTP/2 on them.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH},
};
use http_body_util::Either;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, warn};

use super::{
    Patience, RequestBody,
    body::{self, Body},
    capacity::{Capacity, Seat},
    http2::{self, Streams},
    tls::{self, Subject},
    watched::{Activity, Busy, Expiry, OverTcp, Watched},
};
use crate::live::Live;

/// The stated limit on a request's line and headers, which handlers enforce with a full error.
/// The protocol layer gives up at twice that, with a bare 431.
pub const MAX_HEAD_BYTES: usize = 32 << 10;

pub struct Peer {
    pub remote: SocketAddr,
    /// The remote IP address.
    pub address: HeaderValue,
    pub local: SocketAddr,
    /// From a client certificate that the handshake has verified.
    pub client: Option<Subject>,
}

/// Boxed, because each `async fn` that is handed one keeps room for it twice.
pub type Asked = Box<Request<RequestBody>>;

pub trait Handler: Send + Sync + 'static {
    fn handle(
        self: &Arc<Self>,
        request: Asked,
        peer: Arc<Peer>,
    ) -> impl Future<Output = Response<Body>> + Send;

    /// The listener answered `status` to something that never became a request.
    fn turned_away(&self, _status: StatusCode, _peer: &Peer) {}
}

/// The tasks of one listener, and the signal that asks them to finish.
#[derive(Clone, Default)]
pub struct Drain {
    leaving: Arc<AtomicBool>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Drain {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Goes on serving, but ends each HTTP/1 connection with its next answer. Closing an idle one
    /// later could cross a request on its way.
    pub fn leave(&self) {
        self.leaving.store(true, Relaxed);
    }

    /// Stops accepting, and waits for the requests under way.
    pub async fn finish(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<Live<tls::Server>>>,
    capacity: Arc<Capacity>,
    patience: Patience,
}

impl Listener {
    pub async fn bind(
        address: SocketAddr,
        tls: Option<Arc<Live<tls::Server>>>,
        capacity: Arc<Capacity>,
        patience: Patience,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        Ok(Self { socket, tls, capacity, patience })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn serve(self, handler: impl Handler, drain: &Drain) {
        let Self { socket, tls, capacity, patience } = self;
        let server = Arc::new(Server {
            handler: Arc::new(handler),
            tls,
            patience,
            http: http(),
            drain: drain.clone(),
        });
        drain.spawn(async move {
            let Drain { stop, tasks, .. } = &server.drain;
            while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
                match accepted {
                    Ok((stream, remote)) => {
                        let Some(seat) = capacity.seat(remote.ip()) else { continue };
                        let server = server.clone();
                        tasks.spawn(async move {
                            if let Err(error) = server.connection(stream, remote, seat).await {
                                debug!(%remote, %error, "a connection failed before HTTP began");
                            }
                        });
                    }
                    Err(error) => {
                        // Usually out of file descriptors; trying again at once would spin.
                        warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        });
    }
}

fn http() -> auto::Builder<Streams> {
    let mut builder = auto::Builder::new(Streams);
    builder.http1().header_read_timeout(None).writev(false).max_buf_size(2 * MAX_HEAD_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(60))
        .max_header_list_size(2 * MAX_HEAD_BYTES as u32);
    builder
}

struct Server<H> {
    handler: Arc<H>,
    tls: Option<Arc<Live<tls::Server>>>,
    patience: Patience,
    http: auto::Builder<Streams>,
    drain: Drain,
}

impl<H: Handler> Server<H> {
    async fn connection(
        self: Arc<Self>,
        stream: TcpStream,
        remote: SocketAddr,
        seat: Seat,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let remote = SocketAddr::new(remote.ip().to_canonical(), remote.port());
        let address = remote.ip().to_string().parse().map_err(io::Error::other)?;
        let mut peer = Peer { remote, address, local: stream.local_addr()?, client: None };
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.patience.stall));
        let stream = Box::pin(stream);
        match &self.tls {
            Some(tls) => {
                let tls = tls.get();
                let handshake = TlsAcceptor::from(tls.config.clone()).accept(stream);
                let stream = Box::new(Box::pin(timeout(self.patience.head, handshake)).await??);
                let chain = stream.get_ref().1.peer_certificates();
                peer.client = chain.and_then(|chain| tls.client(chain));
                self.converse(stream, peer, seat).await;
            }
            None => self.converse(stream, peer, seat).await,
        }
        Ok(())
    }

    /// An HTTP/1 connection cannot be used again after a body that was left unread. The client must
    /// be told, or its next request meets the closing connection.
    async fn respond(&self, request: Asked, peer: Arc<Peer>) -> Response<Body> {
        let (http1, body) = (request.version() < Version::HTTP_2, request.body().progress());
        let mut response = self.handler.handle(request, peer).await;
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if http1 && !upgrades && (!body.is_complete() || self.drain.leaving.load(Relaxed)) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn converse<T>(self: &Arc<Self>, io: T, peer: Peer, seat: Seat)
    where
        T: OverTcp + Send + 'static,
    {
        let (activity, peer) = (Activity::new(self.patience.head), Arc::new(peer));
        let service = service_fn(|request: Request<Incoming>| {
            let (server, busy, peer) = (self.clone(), activity.begin_request(), peer.clone());
            let request = Box::new(request.map(RequestBody::new));
            // Boxed, or hyper would keep room for it for as long as the connection lasts. It is made
            // in its box, which saves copying kilobytes.
            Box::into_pin(Box::write(Box::new_uninit(), async move {
                let version = request.version();
                let response = server.respond(request, peer).await;
                Ok::<_, Infallible>(deliver(response, version, busy, server.patience.stall))
            }))
        });
        let io = TokioIo::new(Watched::new(io, activity.clone(), seat));
        let mut connection = pin!(self.http.serve_connection_with_upgrades(io, service));
        // In a set they are polled only when they are due, and not with every read and write.
        let mut alarms = FuturesUnordered::from_iter([
            self.drain.stop.cancelled().map(|()| None).left_future(),
            activity.expired().map(Some).right_future(),
        ]);
        let refusal = loop {
            tokio::select! {
                biased;
                ended = &mut connection => break ended.err().and_then(|error| refusal(&*error)),
                Some(alarm) = alarms.next() => {
                    let Some(expiry) = alarm else {
                        connection.as_mut().graceful_shutdown();
                        continue;
                    };
                    let slow = matches!(expiry, Expiry::SlowHead);
                    if !slow {
                        connection.as_mut().graceful_shutdown();
                    }
                    let _ = timeout(self.patience.head, connection).await;
                    break slow.then_some(StatusCode::REQUEST_TIMEOUT);
                }
            }
        };
        if let Some(status) = refusal {
            self.handler.turned_away(status, &peer);
        }
    }
}

/// A streamed response keeps its connection in use, however quiet it is.
fn deliver(
    mut response: Response<Body>,
    version: Version,
    busy: Busy,
    stall: Duration,
) -> Response<Body> {
    match version {
        Version::HTTP_2 => http2::detach(response.headers_mut()),
        Version::HTTP_10 if !response.headers().contains_key(CONTENT_LENGTH) => {
            busy.ends_by_closing()
        }
        _ => {}
    }
    response.map(|body| match body::holding(body, busy) {
        Either::Right(frames) if version == Version::HTTP_2 => http2::pump(frames, stall),
        body => body,
    })
}

/// What hyper answered by itself before it ended the connection with `error`.
fn refusal(error: &(dyn std::error::Error + 'static)) -> Option<StatusCode> {
    let error = error.downcast_ref::<hyper::Error>()?;
    if error.is_parse_too_large() {
        return Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
    }
    error.is_parse().then_some(StatusCode::BAD_REQUEST)
}
