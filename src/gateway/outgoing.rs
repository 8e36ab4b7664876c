//! A request on its way to a server or a sandbox, until the head of its answer.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    client::{Client, Connection, Failure, Head, Upload},
    refusal::Refusal,
};
use crate::net::{
    RequestBody,
    body::{Body, Relay},
};

pub struct Outgoing {
    pub method: Method,
    pub payload: Payload,
    pub connection: Connection,
    /// How long the answer may take. An upload's time starts anew with each piece, so any size fits.
    pub limit: Duration,
}

pub enum Payload {
    Whole(Bytes),
    /// Absent once it has begun to leave. The receiver hears of each piece.
    Upload(Option<Upload>, watch::Receiver<()>),
}

impl Payload {
    pub fn upload(body: Relay<RequestBody>) -> Self {
        // Framing comes from what hyper parsed, never from the caller's headers.
        let length = body.size_hint().exact();
        let (moved, progress) = watch::channel(());
        let body = body.inspect_frame(move |_| moved.send_replace(())).boxed_unsync();
        Self::Upload(Some(Upload::new(body, length)), progress)
    }
}

impl Outgoing {
    /// A GET may meet a pooled connection just as the other end closes it, and is then sent once
    /// more. No other request is: the other end may have acted on it.
    pub async fn send(&mut self, client: &Client, head: Head) -> Result<Response<Body>, Failure> {
        let (repeatable, mut connection) = (self.method == Method::GET, self.connection);
        let mut request = match &mut self.payload {
            Payload::Whole(body) => head.with_body(body),
            Payload::Upload(upload, progress) => {
                let sending = send_upload(client, connection, head, upload, progress, self.limit);
                return Box::pin(sending).await;
            }
        };
        let exchange = async {
            loop {
                match client.send(&mut request, connection).await {
                    Err(Failure { reused: true, .. }) if repeatable => {}
                    outcome => return outcome,
                }
                connection = Connection::Fresh;
            }
        };
        timeout(self.limit, exchange).await.map_err(|_| Refusal::ServerTooSlow)?
    }
}

/// Leaves `upload` in its place if none of it has left, for another replica to take.
async fn send_upload(
    client: &Client,
    connection: Connection,
    head: Head,
    upload: &mut Option<Upload>,
    progress: &mut watch::Receiver<()>,
    limit: Duration,
) -> Result<Response<Body>, Failure> {
    let mut request = head.with_upload(upload.take().ok_or(Refusal::ServerFailed)?);
    let outcome = {
        let mut exchange = pin!(client.send(&mut request, connection));
        loop {
            tokio::select! {
                outcome = &mut exchange => break outcome,
                Ok(()) = progress.changed() => {}
                () = sleep(limit) => break Err(Refusal::ServerTooSlow.into()),
            }
        }
    };
    *upload = request.upload;
    outcome
}
