//! One request and the head of its answer, with whichever replica of a server can take it.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    request::Parts,
};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    authorize::Permit,
    client::Connection,
    headers::API_KEY,
    refusal::Refusal,
    replica::Replica,
    share::{Held, Lane, Usage},
};
use crate::net::{
    RequestBody,
    body::{self, BodyError, Offered, Relay},
};

pub struct Exchange<'a> {
    pub permit: &'a Permit<'a>,
    pub usage: &'a Usage,
    pub lane: Lane,
    pub head: Parts,
    pub payload: Payload,
    /// How long the server may take. An upload's time starts anew with each piece, so any size fits.
    pub limit: Duration,
}

pub enum Payload {
    Whole(Bytes),
    Upload {
        body: Offered,
        length: Option<u64>,
        /// Changes with each piece, and holds the error if the caller's side fails.
        progress: watch::Receiver<Option<BodyError>>,
    },
}

impl Payload {
    pub fn upload(body: Relay<RequestBody>) -> Self {
        let length = body.size_hint().exact();
        let (moved, progress) = watch::channel(None);
        let failed = moved.clone();
        let body = body
            .inspect_frame(move |_| moved.send_modify(|_| {}))
            .inspect_err(move |error| failed.send_modify(|fault| *fault = Some(*error)));
        Self::Upload { body: Offered::new(body::stream(body)), length, progress }
    }
}

impl Exchange<'_> {
    /// Moves on to another replica only while the request has not been sent. The places must be
    /// held for as long as the answer streams.
    pub async fn run(self) -> Result<(Response<Incoming>, [Held; 2]), Refusal> {
        let server = &self.permit.server;
        let (mut tried, mut resolved) = (Vec::<Arc<Replica>>::new(), false);
        let mut refusal = Refusal::ServerDown;
        loop {
            let Some(replica) = server.choose(self.lane, &tried) else {
                if std::mem::replace(&mut resolved, true) {
                    return Err(refusal);
                }
                server.resolve().await;
                continue;
            };
            match self.attempt(&replica).await {
                Err(unsent) if unsent.is_of_one_replica() => refusal = unsent,
                outcome => return outcome,
            }
            tried.push(replica);
        }
    }

    async fn attempt(&self, replica: &Replica) -> Result<(Response<Incoming>, [Held; 2]), Refusal> {
        let Permit { server, grant, .. } = self.permit;
        let key = match grant {
            Some(_) => self.permit.server_key(replica.key_use().await?)?,
            None => None,
        };
        let places = server.place(replica, self.lane, self.usage)?;
        // The server completes the handshake even for a key that it does not know, and then hangs up.
        if let Some(key) = key.as_ref().filter(|_| self.lane == Lane::WebSocket)
            && !replica.accepts(key.clone()).await?
        {
            return Err(Refusal::TenantNotReady);
        }
        let head = || {
            let mut head = self.head.clone();
            head.headers.extend(key.clone().map(|key| (API_KEY, key)));
            head
        };
        let response = match &self.payload {
            Payload::Whole(body) => self.send_whole(replica, head, body).await,
            Payload::Upload { body, length, progress } => {
                self.upload(replica, head(), body.clone(), *length, progress.clone()).await
            }
        };
        Ok((response?, places))
    }

    /// A GET may meet a pooled connection just as the server closes it, and is then sent once more.
    /// No other method is: the server may have acted on it.
    async fn send_whole(
        &self,
        replica: &Replica,
        head: impl Fn() -> Parts,
        body: &Bytes,
    ) -> Result<Response<Incoming>, Refusal> {
        let repeatable = self.head.method == Method::GET;
        let send = |connection| {
            let mut head = head();
            if !repeatable {
                head.headers.insert(CONTENT_LENGTH, body.len().into());
            }
            replica.client.send(Request::from_parts(head, body::whole(body.clone())), connection)
        };
        let exchange = async {
            match send(Connection::Pooled).await {
                Err(failure) if repeatable && failure.refusal == Refusal::ServerFailed => {
                    send(Connection::Fresh).await
                }
                outcome => outcome,
            }
        };
        let outcome = timeout(self.limit, exchange).await.map_err(|_| Refusal::ServerTooSlow)?;
        outcome.map_err(|failure| replica.failed(failure))
    }

    async fn upload(
        &self,
        replica: &Replica,
        mut head: Parts,
        body: Offered,
        length: Option<u64>,
        mut progress: watch::Receiver<Option<BodyError>>,
    ) -> Result<Response<Incoming>, Refusal> {
        // Framing comes from what hyper parsed, never from the caller's headers.
        match length {
            Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
            None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        let request = Request::from_parts(head, body::stream(body));
        let mut exchange = pin!(replica.client.send(request, Connection::Pooled));
        let outcome = loop {
            tokio::select! {
                outcome = &mut exchange => break outcome,
                Ok(()) = progress.changed() => {}
                () = sleep(self.limit) => return Err(Refusal::ServerTooSlow),
            }
        };
        outcome.map_err(|failure| match *progress.borrow() {
            Some(error) => Refusal::of_callers_body(error, usize::MAX),
            None => replica.failed(failure),
        })
    }
}
