//! `/endpoints` with direct traffic: the gateway's own address, and a credential for it.
//!
//! By default the SDKs send no key to an endpoint, but they do send the headers that come with it.

use http::{
    HeaderValue, Response, StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_LENGTH},
};
use jiff::Timestamp;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::Lifecycle;
use crate::{
    audit::Record,
    gateway::{
        api::{
            proxy::EXECD_PORT,
            reach,
            tokens::{Terms, Token},
        },
        authn::presented,
        error::ApiError,
        route::LifecycleOperation::GetEndpoint,
        upstream::{Call, response},
    },
    net::body::{self, Body},
};

/// Spelled as the SDKs spell it, so that it replaces theirs and is not sent beside it.
const KEY_HEADER: &str = "OPEN-SANDBOX-API-KEY";

/// It picks the sandbox at the server's ingress, and means nothing here.
const INGRESS_HEADER: &str = "OpenSandbox-Ingress-To";

/// With it, a caller can change the sandbox's network policy and read its vault.
const EGRESS_HEADER: &str = "OPENSANDBOX-EGRESS-AUTH";

pub struct GatewayEndpoint {
    /// What to ask the server, which still checks the request and adds the sandbox's own tokens. It has
    /// no `use_server_proxy`, with which the server would refuse what only its proxy cannot do.
    pub uri_at_server: Uri,
    address: String,
    token: String,
    token_id: Uuid,
    /// Which of the sandbox's own tokens the caller gets.
    shows: fn(&str) -> bool,
}

impl Lifecycle {
    /// Refuses to tell the address of a sandbox whose pod has ended.
    ///
    /// `None` for any other request, and wherever the server's endpoint stands: without tokens, for a
    /// sandbox that has no pod to call, and for a signed endpoint if there are no previews.
    pub(super) async fn gateway_endpoint(
        &self,
        call: &Call<'_>,
    ) -> Result<Option<GatewayEndpoint>, ApiError> {
        let (permit, target) = (&call.permit, &call.permit.target);
        let asked = target.sandbox_and_port().filter(|_| permit.operation() == GetEndpoint);
        let Some(((id, port), grant)) = asked.zip(permit.grant.as_ref()) else { return Ok(None) };
        let location = reach::locate(call, grant, id, self.locator.as_ref()).await?;
        match location.clone().running(id) {
            // An ingress has an address for a sandbox that has none of its own yet.
            Ok(_) | Err(ApiError::NoAddress) => {}
            Err(error) => return Err(error),
        }
        let host = call.host.to_str().unwrap_or_default();
        let here = format!("{host}{}/sandboxes/{id}/proxy/{port}", target.version);
        let uri_at_server = call.uri.path().parse().map_err(|_| ApiError::UnknownRoute)?;
        let query = form_urlencoded::parse(call.uri.query().unwrap_or_default().as_bytes());
        let expires = query.filter(|(name, _)| name == "expires").last().map(|(_, at)| at);

        // A token's holder gets that token back, and nothing that gives more.
        if let Some(opens) = &grant.token {
            let token = presented(&call.headers)?.filter(|_| expires.is_none());
            return Ok(Some(GatewayEndpoint {
                uri_at_server,
                address: here,
                token: String::from_utf8_lossy(token.ok_or(ApiError::Confined)?).into(),
                token_id: opens.token_id,
                // One secret opens execd and, at the ingress, every port. A shell can read it anyway.
                shows: match opens.has_port(EXECD_PORT) {
                    true => |name| !name.eq_ignore_ascii_case(EGRESS_HEADER),
                    false => |_| false,
                },
            }));
        }
        let tokens = self.tokens.as_ref().filter(|_| self.serves_endpoints);
        let Some((tokens, sandbox)) = tokens.zip(location.sandbox()) else { return Ok(None) };
        let (address, Token { text, opens }) = match (expires, &tokens.previews) {
            (None, _) => (here, tokens.for_endpoint(grant, (id, port), sandbox)?),
            (Some(expires), Some(domain)) => {
                let terms = Terms::of_signed_endpoint(port, &expires, Timestamp::now())?;
                let token = tokens.mint(grant, id, terms, call.usage).await?;
                (domain.link(token.opens.sandbox_uid, port, &token.text, &call.host), token)
            }
            (Some(_), None) => return Ok(None),
        };
        let token_id = opens.token_id;
        Ok(Some(GatewayEndpoint { uri_at_server, address, token: text, token_id, shows: |_| true }))
    }

    /// Any response but a success passes unchanged, and the token is then given to nobody.
    pub(super) async fn point_at_gateway(
        &self,
        endpoint: &GatewayEndpoint,
        response: Response<Body>,
        record: &mut Record,
    ) -> Result<Response<Body>, ApiError> {
        if response.status() != StatusCode::OK {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let of_server = response::read_json(body, self.request_timeout).await?;
        let ours = rewritten(of_server, endpoint).ok_or(ApiError::ServerFailed)?;
        head.headers.remove(CONTENT_LENGTH);
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        record.token_id = Some(endpoint.token_id);
        Ok(Response::from_parts(head, body::whole(ours.to_string())))
    }
}

/// Keeps the server's other headers, such as the token that execd or the sidecar asks for.
fn rewritten(mut json: Value, endpoint: &GatewayEndpoint) -> Option<Value> {
    let fields = json.as_object_mut()?;
    let mut headers = match fields.remove("headers") {
        Some(Value::Object(headers)) => headers,
        _ => Map::new(),
    };
    headers.retain(|name, _| !name.eq_ignore_ascii_case(INGRESS_HEADER) && (endpoint.shows)(name));
    headers.insert(KEY_HEADER.into(), endpoint.token.as_str().into());
    fields.insert("endpoint".into(), endpoint.address.as_str().into());
    fields.insert("headers".into(), headers.into());
    Some(json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_sandboxs_own_headers_stay_and_the_ingresss_goes() {
        let endpoint = GatewayEndpoint {
            uri_at_server: Uri::default(),
            address: "ours".into(),
            token: "token".into(),
            token_id: Uuid::nil(),
            shows: |_| true,
        };
        let headers = json!({ "opensandbox-ingress-to": "s-80", "X-EXECD-ACCESS-TOKEN": "e" });
        assert_eq!(
            rewritten(json!({ "endpoint": "ingress", "headers": headers }), &endpoint).unwrap(),
            json!({ "endpoint": "ours", "headers": { "X-EXECD-ACCESS-TOKEN": "e", KEY_HEADER: "token" } })
        );
        assert_eq!(
            rewritten(json!({ "endpoint": "10.0.0.1:80", "headers": null }), &endpoint).unwrap(),
            json!({ "endpoint": "ours", "headers": { KEY_HEADER: "token" } })
        );
        assert_eq!(rewritten(json!([]), &endpoint), None);
    }
}
