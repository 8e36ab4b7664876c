//! Requests that the gateway itself makes to a server, for a caller and within that caller's share.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header::CONTENT_TYPE};
use serde_json::Value;

use super::{Call, client::Payload, exchange, response};
use crate::gateway::{
    authz::Delegation, error::ApiError, headers::RequestMeta, limits::Usage, route,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Carries none of the caller's headers, and can outlive its request.
pub struct Delegate {
    delegation: Delegation,
    usage: Arc<Usage>,
    meta: RequestMeta,
    host: HeaderValue,
}

impl Delegate {
    pub fn of(call: &Call) -> Self {
        let Call { permit, usage, meta, host, .. } = call;
        Self {
            delegation: permit.delegate(),
            usage: Arc::clone(usage),
            meta: RequestMeta::clone(meta),
            host: host.clone(),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        self.call(Method::GET, path, None).await
    }

    /// `path` is that of a route in the table, and may have a query. A 404 gives `None`.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<Value>, ApiError> {
        let uri: Uri =
            path.parse().map_err(|_| ApiError::Malformed("The path or query is not valid."))?;
        let call = Call {
            permit: self.delegation.permit(route::path::resolve(&method, uri.path())?),
            usage: &self.usage,
            meta: &self.meta,
            host: self.host.clone(),
            uri: &uri,
            headers: HeaderMap::from_iter([(
                CONTENT_TYPE,
                HeaderValue::from_static("application/json"),
            )]),
            websocket: false,
            preview: None,
        };
        let body = Payload::Whole(body.as_ref().map(Value::to_string).unwrap_or_default().into());
        let (response, _slots) =
            exchange::with_server(&call, &mut call.outgoing(method, body, TIMEOUT)).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED => Err(ApiError::TenantNotReady),
            status if status.is_success() => {
                response::read_json(response.into_body(), TIMEOUT).await.map(Some)
            }
            _ => Err(ApiError::ServerFailed),
        }
    }
}
