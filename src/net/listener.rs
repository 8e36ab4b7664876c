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

use futures_util::FutureExt;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH},
};
use http_body_util::Either;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::Handle,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, warn};

use super::{
    RequestBody,
    activity::{Activity, Busy, Expiry, Monitored, OverTcp},
    body::{self, Body},
    connections::{Connection, Connections},
    http2::{self, Streams},
    metered::Metered,
    plain_http,
    tls::{self, Subject},
};
use crate::{
    config::Timeouts,
    util::{supervisor, watched::Watched},
};

/// The stated limit on a request's line and headers, which handlers enforce with a full error.
/// The protocol layer gives up at twice that, with a bare 431.
pub const MAX_HEAD_BYTES: usize = 32 << 10;

/// What a request costs beside its head's text and its future.
const REQUEST_BYTES: usize = 8 << 10;

/// The kernel caps it. A longer queue lets a caller in between the connections of a flood.
const BACKLOG: u32 = 4096;

pub struct Peer {
    pub remote: SocketAddr,
    /// The remote IP address.
    pub address: HeaderValue,
    pub local: SocketAddr,
    /// From a client certificate that the handshake has verified.
    pub client: Option<Subject>,
    pub connection: Arc<Connection>,
}

pub type IncomingRequest = Request<RequestBody>;

pub trait Handler: Send + Sync + 'static {
    fn handle(
        self: &Arc<Self>,
        request: IncomingRequest,
        peer: Arc<Peer>,
    ) -> impl Future<Output = Response<Body>> + Send;

    /// The listener responded with `status` to something that never became a request.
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

    /// Goes on serving, but ends each HTTP/1 connection with its next response. Closing an idle one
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
    socket: std::net::TcpListener,
    tls: Option<Arc<Watched<tls::Server>>>,
    connections: Arc<Connections>,
    timeouts: Timeouts,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        tls: Option<Arc<Watched<tls::Server>>>,
        connections: Arc<Connections>,
        timeouts: Timeouts,
    ) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { socket: socket.listen(BACKLOG)?.into_std()?, tls, connections, timeouts })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// All of its work is done on `runtime`.
    pub fn serve(self, handler: impl Handler, drain: &Drain, runtime: &Handle) -> io::Result<()> {
        let (Self { socket, tls, connections, timeouts }, _there) = (self, runtime.enter());
        let socket = TcpListener::from_std(socket)?;
        let server = Arc::new(Server {
            handler: Arc::new(handler),
            tls,
            timeouts,
            http: http(),
            drain: drain.clone(),
        });
        drain.spawn(async move {
            let (Drain { stop, tasks, .. }, guard) =
                (&server.drain, supervisor::guard("accepting"));
            while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
                match accepted {
                    Ok((stream, remote)) => {
                        let Some(open) = connections.admit(remote.ip()) else { continue };
                        let (server, connection) = (server.clone(), open.0.clone());
                        tasks.spawn(async move {
                            let served = server.connection(Metered { stream, open }, remote);
                            if let Some(Err(error)) = connection.run(pin!(served)).await {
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
            supervisor::dismiss(guard);
        });
        Ok(())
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
    tls: Option<Arc<Watched<tls::Server>>>,
    timeouts: Timeouts,
    http: auto::Builder<Streams>,
    drain: Drain,
}

impl<H: Handler> Server<H> {
    async fn connection(
        self: Arc<Self>,
        mut stream: Metered,
        remote: SocketAddr,
    ) -> io::Result<()> {
        stream.stream.set_nodelay(true)?;
        let remote = SocketAddr::new(remote.ip().to_canonical(), remote.port());
        let address = remote.ip().to_string().parse().map_err(io::Error::other)?;
        let (local, connection) = (stream.stream.local_addr()?, stream.open.0.clone());
        let mut peer = Peer { remote, address, local, client: None, connection };
        let deadline = Instant::now() + self.timeouts.head;
        if self.tls.is_some()
            && timeout_at(deadline, plain_http::is_spoken(&stream.stream)).await??
        {
            self.handler.turned_away(StatusCode::BAD_REQUEST, &peer);
            return Box::pin(plain_http::refuse(&mut stream.stream)).await;
        }
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.timeouts.stall));
        let stream = Box::pin(stream);
        match &self.tls {
            Some(tls) => {
                let tls = tls.get();
                let handshake = TlsAcceptor::from(tls.config.clone()).accept(stream);
                let stream = Box::new(Box::pin(timeout_at(deadline, handshake)).await??);
                let chain = stream.get_ref().1.peer_certificates();
                peer.client = chain.and_then(|chain| tls.client(chain));
                self.converse(stream, peer).await;
            }
            None => self.converse(stream, peer).await,
        }
        Ok(())
    }

    /// An HTTP/1 connection cannot be used again after a body that was left unread. The client must
    /// be told, or its next request meets the closing connection.
    async fn respond(self: Arc<Self>, request: IncomingRequest, peer: Arc<Peer>) -> Response<Body> {
        let (http1, body) = (request.version() < Version::HTTP_2, request.body().progress());
        let is_head = request.method() == Method::HEAD;
        let mut response = self.handler.handle(request, peer).await;
        if is_head {
            body::leave_out(&mut response);
        }
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if !http1 {
            body.discard_small_rest().await;
        } else if !upgrades && (!body.was_read() || self.drain.leaving.load(Relaxed)) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn converse<T>(self: &Arc<Self>, io: T, peer: Peer)
    where
        T: OverTcp + Send + 'static,
    {
        let (activity, peer) = (Activity::new(self.timeouts.head), Arc::new(peer));
        let service = service_fn(|request: Request<Incoming>| {
            let (version, head, stall) =
                (request.version(), head_bytes(&request), self.timeouts.stall);
            // Boxed, or hyper would keep room for it for as long as the connection lasts.
            let response =
                Box::pin(self.clone().respond(request.map(RequestBody::new), peer.clone()));
            let bytes = REQUEST_BYTES + head + size_of_val(&*response);
            let busy = (activity.begin_request(), peer.connection.holding(bytes));
            response
                .map(move |response| Ok::<_, Infallible>(deliver(response, version, busy, stall)))
        });
        let io = TokioIo::new(Monitored::new(io, activity.clone(), peer.connection.clone()));
        let mut connection = pin!(self.http.serve_connection_with_upgrades(io, service));
        let mut stop = pin!(self.drain.stop.cancelled().fuse());
        let mut expired = pin!(activity.expired());
        let refusal = loop {
            tokio::select! {
                biased;
                ended = &mut connection => break ended.err().and_then(|error| refusal(&*error)),
                () = &mut stop => connection.as_mut().graceful_shutdown(),
                expiry = &mut expired => {
                    let slow = matches!(expiry, Expiry::SlowHead);
                    if !slow {
                        connection.as_mut().graceful_shutdown();
                    }
                    let _ = timeout(self.timeouts.head, connection).await;
                    break slow.then_some(StatusCode::REQUEST_TIMEOUT);
                }
            }
        };
        if let Some(status) = refusal {
            self.handler.turned_away(status, &peer);
        }
    }
}

/// HTTP/2 can make a large head of few bytes.
fn head_bytes(request: &Request<Incoming>) -> usize {
    let fields =
        request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 64);
    fields.sum::<usize>() + request.uri().path_and_query().map_or(0, |target| target.as_str().len())
}

/// A streamed response keeps its connection in use, however quiet it is.
fn deliver(
    mut response: Response<Body>,
    version: Version,
    (busy, counted): (Busy, impl Send + Sync + 'static),
    stall: Duration,
) -> Response<Body> {
    match version {
        Version::HTTP_2 => http2::detach(response.headers_mut()),
        Version::HTTP_10 if !response.headers().contains_key(CONTENT_LENGTH) => {
            busy.ends_by_closing()
        }
        _ => {}
    }
    let counted = Arc::new(counted);
    response.map(|body| match body::holding(body, (busy, counted.clone())) {
        Either::Left(whole) if version == Version::HTTP_2 => http2::until_sent(whole, counted),
        Either::Right(frames) if version == Version::HTTP_2 => http2::pump(frames, stall),
        body => body,
    })
}

/// What hyper sent by itself before it ended the connection with `error`.
fn refusal(error: &(dyn std::error::Error + 'static)) -> Option<StatusCode> {
    let error = error.downcast_ref::<hyper::Error>()?;
    if error.is_parse_too_large() {
        return Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
    }
    error.is_parse().then_some(StatusCode::BAD_REQUEST)
}
