//! The lifecycle API's `/pools`, on Pool objects in the tenant's namespace. The shared server would
//! keep them in its own, where every tenant sees them and no `poolRef` finds them.

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header::CONTENT_TYPE};
use sandgate_webhook::{GROUP, VERSION};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    kubernetes::{Kubernetes, rewrite},
    policy,
};
use crate::{
    gateway::{authz::Grant, error::ApiError, route::PoolOperation},
    net::{
        IncomingRequest,
        body::{self, Body},
    },
};

const MAX_RESPONSE_BYTES: usize = 16 << 20;
const INVALID: &str = "SANDBOX::INVALID_PARAMETER";

#[derive(Deserialize)]
struct Create {
    name: String,
    template: Map<String, Value>,
}

#[derive(Deserialize)]
struct Update {
    #[serde(rename = "capacitySpec", alias = "capacity_spec")]
    capacity: Capacity,
}

/// The server takes both spellings.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    #[serde(alias = "buffer_max")]
    buffer_max: u32,
    #[serde(alias = "buffer_min")]
    buffer_min: u32,
    #[serde(alias = "pool_max")]
    pool_max: u32,
    #[serde(alias = "pool_min")]
    pool_min: u32,
}

impl Kubernetes {
    pub async fn pools(
        &self,
        operation: PoolOperation,
        name: Option<&str>,
        grant: &Grant,
        request: IncomingRequest,
    ) -> Result<Response<Body>, ApiError> {
        let body = self.read(request.into_body()).await?;
        policy::check_size(&body)?;
        let (method, media, object) = match operation {
            PoolOperation::Create => {
                (Method::POST, "application/json", Some(new_pool(&body, grant)?))
            }
            PoolOperation::Update => {
                let patch = json!({ "spec": { "capacitySpec": capacity(&body)? } });
                (Method::PATCH, "application/merge-patch+json", Some(patch))
            }
            PoolOperation::List | PoolOperation::Get => (Method::GET, "application/json", None),
            PoolOperation::Delete => (Method::DELETE, "application/json", None),
        };
        let one = name.map(|name| format!("/{name}")).unwrap_or_default();
        let path =
            format!("/apis/{GROUP}/{VERSION}/namespaces/{}/pools{one}", grant.tenant.namespace);
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media))]);
        let sent = object.as_ref().map(Value::to_string).unwrap_or_default();
        let (response, stored) =
            self.send(method, &path, headers, sent.into(), grant).await?.into_parts();
        let stored = body::read(stored, MAX_RESPONSE_BYTES, self.request_timeout).await.ok();
        let stored: Value = stored
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .ok_or(ApiError::ClusterFailed)?;
        if !response.status.is_success() {
            let name = name.or(object.as_ref().and_then(|pool| pool["metadata"]["name"].as_str()));
            return Err(api_error(response.status, &stored, name.unwrap_or_default()));
        }
        Ok(match (operation, stored["items"].as_array()) {
            (PoolOperation::Delete, _) => body::no_content(),
            (_, Some(pools)) => body::json(
                response.status,
                &json!({ "items": pools.iter().map(describe).collect::<Vec<_>>() }),
            ),
            (_, None) => body::json(response.status, &describe(&stored)),
        })
    }
}

fn parse<T: DeserializeOwned>(body: &[u8], needs: &'static str) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|_| ApiError::Malformed(needs))
}

fn capacity(body: &[u8]) -> Result<Capacity, ApiError> {
    let needs =
        "The body needs capacitySpec, with bufferMax, bufferMin, poolMax and poolMin of 0 or more.";
    let Update { capacity } = parse(body, needs)?;
    // The controller would create and delete idle pods for ever.
    if capacity.buffer_min > capacity.buffer_max {
        return Err(ApiError::Malformed(
            "capacitySpec.bufferMin must not exceed capacitySpec.bufferMax.",
        ));
    }
    Ok(capacity)
}

fn new_pool(body: &[u8], grant: &Grant) -> Result<Value, ApiError> {
    let Create { name, template } = parse(body, "The body needs a name and a template.")?;
    let mut pool = json!({
        "apiVersion": format!("{GROUP}/{VERSION}"),
        "kind": "Pool",
        "metadata": { "name": name },
        "spec": { "template": template, "capacitySpec": capacity(body)? },
    });
    rewrite::label(&mut pool, &grant.tenant)?;
    Ok(pool)
}

fn describe(pool: &Value) -> Value {
    let numbers = |from: &Value, names: &[&str]| -> Value {
        names.iter().map(|name| (*name, from[name].as_i64().unwrap_or(0))).collect()
    };
    let mut described = json!({
        "name": pool["metadata"]["name"],
        "capacitySpec": numbers(&pool["spec"]["capacitySpec"], &["bufferMax", "bufferMin", "poolMax", "poolMin"]),
        "createdAt": pool["metadata"]["creationTimestamp"],
    });
    if pool["status"].as_object().is_some_and(|status| !status.is_empty()) {
        described["status"] = numbers(&pool["status"], &["total", "allocated", "available"]);
        described["status"]["revision"] =
            pool["status"]["revision"].as_str().unwrap_or_default().into();
    }
    described
}

fn api_error(status: StatusCode, response: &Value, name: &str) -> ApiError {
    let message = response["message"].as_str().unwrap_or_default();
    let (status, code, message) = match status.as_u16() {
        404 => (status, "KUBERNETES::POOL_NOT_FOUND", format!("Pool '{name}' not found.")),
        409 => {
            (status, "KUBERNETES::POOL_ALREADY_EXISTS", format!("Pool '{name}' already exists."))
        }
        400 | 422 => (StatusCode::BAD_REQUEST, INVALID, message.to_owned()),
        403 => (status, "KUBERNETES::POOL_API_ERROR", message.to_owned()),
        _ => (
            StatusCode::BAD_GATEWAY,
            "KUBERNETES::POOL_API_ERROR",
            format!("The API server answered {status}."),
        ),
    };
    policy::denial(response).unwrap_or(ApiError::Cluster(status, code, message))
}
