//! A request on its way to a server or a sandbox, until the head of its answer.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    client::{Client, Connection, Failure},
    refusal::Refusal,
};
use crate::net::{
    RequestBody,
    body::{self, Body, BodyError, Offered, Relay},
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
    Upload(Upload),
}

pub struct Upload {
    body: Offered,
    length: Option<u64>,
    /// Changes with each piece, and holds the error if the caller's side fails.
    progress: watch::Receiver<Option<BodyError>>,
}

impl Payload {
    pub fn upload(body: Relay<RequestBody>) -> Self {
        let length = body.size_hint().exact();
        let (moved, progress) = watch::channel(None);
        let failed = moved.clone();
        let body = body
            .inspect_frame(move |_| moved.send_modify(|_| {}))
            .inspect_err(move |error| failed.send_modify(|fault| *fault = Some(*error)));
        Self::Upload(Upload { body: Offered::new(body::stream(body)), length, progress })
    }
}

impl Outgoing {
    /// A GET may meet a pooled connection just as the other end closes it, and is then sent once
    /// more. No other request is: the other end may have acted on it.
    pub async fn send(
        &self,
        client: &Client,
        uri: &Uri,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<Response<Body>, Failure> {
        let request = |body| {
            let mut request = Request::new(body);
            (*request.method_mut(), *request.uri_mut()) = (self.method.clone(), uri.clone());
            *request.headers_mut() = headers();
            request
        };
        let body = match &self.payload {
            Payload::Whole(body) => body,
            Payload::Upload(upload) => {
                let request = request(body::stream(upload.body.clone()));
                return Box::pin(upload.send(client, request, self.limit)).await;
            }
        };
        let repeatable = self.method == Method::GET;
        let exchange = async {
            let mut connection = self.connection;
            loop {
                let mut request = request(body::whole(body.clone()));
                if !repeatable {
                    request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
                }
                match client.send(request, connection).await {
                    Err(Failure { reused: true, .. }) if repeatable => {}
                    outcome => return outcome,
                }
                connection = Connection::Fresh;
            }
        };
        timeout(self.limit, exchange).await.map_err(|_| Refusal::ServerTooSlow)?
    }
}

impl Upload {
    async fn send(
        &self,
        client: &Client,
        mut request: Request<Body>,
        limit: Duration,
    ) -> Result<Response<Body>, Failure> {
        // Framing comes from what hyper parsed, never from the caller's headers.
        let (name, value) = match self.length {
            Some(length) => (CONTENT_LENGTH, length.into()),
            None => (TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        request.headers_mut().insert(name, value);
        let mut progress = self.progress.clone();
        let mut exchange = pin!(client.send(request, Connection::Pooled));
        let outcome = loop {
            tokio::select! {
                outcome = &mut exchange => break outcome,
                Ok(()) = progress.changed() => {}
                () = sleep(limit) => return Err(Refusal::ServerTooSlow.into()),
            }
        };
        outcome.map_err(|failure| match *progress.borrow() {
            Some(error) => Refusal::of_callers_body(error, usize::MAX).into(),
            None => failure,
        })
    }
}
