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
    share::Held,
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
    pub async fn send(
        &mut self,
        client: &Client,
        head: Head,
        places: &[Held],
    ) -> Result<Response<Body>, Failure> {
        let (repeatable, mut connection) = (self.method == Method::GET, self.connection);
        let mut request = match &mut self.payload {
            Payload::Whole(body) => head.with_body(body),
            Payload::Upload(upload, progress) => {
                let mut request = head.with_upload(upload.take().ok_or(Refusal::ServerFailed)?);
                let sending = client.send(&mut request, connection, places);
                let outcome = Box::pin(while_moving(sending, progress, self.limit)).await;
                // If none of it has left, another replica can take it.
                *upload = request.upload;
                return outcome;
            }
        };
        let exchange = async {
            loop {
                match client.send(&mut request, connection, places).await {
                    Err(Failure { reused: true, .. }) if repeatable => {}
                    outcome => return outcome,
                }
                connection = Connection::Fresh;
            }
        };
        timeout(self.limit, exchange).await.map_err(|_| Refusal::ServerTooSlow)?
    }
}

async fn while_moving<T>(
    exchange: impl Future<Output = Result<T, Failure>>,
    progress: &mut watch::Receiver<()>,
    limit: Duration,
) -> Result<T, Failure> {
    let mut exchange = pin!(exchange);
    loop {
        tokio::select! {
            outcome = &mut exchange => return outcome,
            Ok(()) = progress.changed() => {}
            () = sleep(limit) => return Err(Refusal::ServerTooSlow.into()),
        }
    }
}
