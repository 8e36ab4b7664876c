//! One connection to a server or a pod.

use std::{
    io,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use http::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

use super::{Client, ConnectionUse, Failure, callers_fault, socket::Socket};
use crate::{gateway::error::ApiError, net::body::Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// For the rest of an upload, once its response is complete.
const FINISH_TIMEOUT: Duration = Duration::from_secs(600);

/// They find a peer that has vanished, and so free the slots that wait for it.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// The limit on a response's head, and on what is buffered in either direction.
pub const MAX_BUFFER_BYTES: usize = 128 << 10;

const MAX_INTERIM_RESPONSES: u32 = 100;

/// Dropping it closes the socket at once.
pub struct Connection {
    task: AbortOnDropHandle<hyper::Result<()>>,
    pub sender: SendRequest<Body>,
    /// Absent for a WebSocket, whose socket reports that by itself.
    write_failed: Option<CancellationToken>,
}

impl Connection {
    pub async fn over(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        usage: ConnectionUse,
    ) -> io::Result<Self> {
        let write_failed = (usage != ConnectionUse::WebSocket).then(CancellationToken::new);
        let socket = match &write_failed {
            Some(write_failed) => Either::Left(Socket::new(socket, write_failed.clone())),
            None => Either::Right(socket),
        };
        let handshake =
            http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(TokioIo::new(socket));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let task = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        Ok(Self { task, sender, write_failed })
    }

    /// hyper skips any number of interim (1xx) responses, and a sandbox could send them without end.
    pub fn limit_interim_responses(&self, request: &mut Request<Body>) {
        let (task, count) = (self.task.abort_handle(), AtomicU32::new(0));
        hyper::ext::on_informational(request, move |_| {
            if count.fetch_add(1, Relaxed) >= MAX_INTERIM_RESPONSES {
                task.abort();
            }
        });
    }

    /// After a 101, lets the task go on to hand a WebSocket's socket over. Any other is closed.
    pub fn hand_over(self) {
        if self.write_failed.is_none() {
            self.task.detach();
        }
    }

    /// Sends the rest of an upload. The other end has responded, so it is free to close.
    pub async fn finish_upload(self) -> Result<(), ApiError> {
        drop(self.sender);
        let write_failed = self.write_failed.unwrap_or_default();
        match timeout(FINISH_TIMEOUT, write_failed.run_until_cancelled(self.task)).await {
            Ok(None) => Ok(()),
            Ok(Some(Ok(ended))) => match ended.err().as_ref().and_then(callers_fault) {
                Some(error) => Err(ApiError::of_callers_body(error, usize::MAX)),
                None => Ok(()),
            },
            _ => Err(ApiError::ServerFailed),
        }
    }
}

impl Client {
    pub(super) async fn connect(
        &self,
        usage: ConnectionUse,
        is_upload: bool,
    ) -> Result<Connection, Failure> {
        let connecting = async {
            let tcp = TcpStream::connect(self.destination.address).await?;
            tcp.set_nodelay(true)?;
            SockRef::from(&tcp).set_tcp_keepalive(&PROBES)?;
            if self.resets && usage != ConnectionUse::WebSocket && !is_upload {
                SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
            }
            let socket = match &self.tls {
                None => Either::Left(tcp),
                Some((config, name)) => {
                    let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
                    Either::Right(Box::new(
                        TlsConnector::from(config.clone()).connect(name, tcp).await?,
                    ))
                }
            };
            Connection::over(socket, usage).await
        };
        let connection =
            timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
        connection.map_err(|error| Failure::new(ApiError::ServerDown, error.to_string()))
    }
}
