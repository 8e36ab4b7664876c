//! A request on its way to a server or a sandbox, until the head of its response.

use std::{pin::pin, time::Duration};

use http::{Method, Request, Response};
use tokio::time::{sleep, timeout};

use super::client::{Client, ConnectionUse, Failure, Payload};
use crate::{gateway::error::ApiError, net::body::Body, util::counter::Permit};

pub struct Outgoing {
    pub method: Method,
    pub payload: Payload,
    pub connection: ConnectionUse,
    /// How long the response may take. An upload's time starts anew with each piece, so any size fits.
    pub limit: Duration,
}

impl Outgoing {
    pub async fn send(
        &mut self,
        client: &Client,
        head: &Request<()>,
        slots: &[Permit],
    ) -> Result<Response<Body>, Failure> {
        let limit = self.limit;
        let Some(mut progress) = self.payload.progress() else {
            let sending = timeout(limit, self.send_or_repeat(client, head, slots));
            return sending.await.map_err(|_| ApiError::ServerTooSlow)?;
        };
        let mut sending = pin!(client.send(head, &mut self.payload, self.connection, slots));
        loop {
            tokio::select! {
                outcome = &mut sending => return outcome,
                true = progress.advances() => {}
                () = sleep(limit) => return Err(ApiError::ServerTooSlow.into()),
            }
        }
    }

    /// A GET or OPTIONS may meet a pooled connection just as the other end closes it, and is then sent once
    /// more. No other request is: the other end may have acted on it.
    async fn send_or_repeat(
        &mut self,
        client: &Client,
        head: &Request<()>,
        slots: &[Permit],
    ) -> Result<Response<Body>, Failure> {
        let mut connection = self.connection;
        loop {
            match client.send(head, &mut self.payload, connection, slots).await {
                Err(Failure { reused: true, .. }) if self.method.is_safe() => {
                    connection = ConnectionUse::Fresh
                }
                outcome => return outcome,
            }
        }
    }
}
