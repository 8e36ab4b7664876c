//! `/keys`: a tenant's API keys.

use http::{Response, StatusCode};
use jiff::Timestamp;
use sandgate_tenancy::resources::KeySpec;
use serde_json::{Value, json};

use super::{Management, TIMEOUT, expiry, failed, has_project, no_such, refuse};
use crate::{
    directory::{
        keys::{KeyError, NewKey},
        resources::View,
    },
    gateway::{authz::Grant, error::ApiError},
    net::body::{self, Body},
};

const MAX_KEYS: usize = 100;

impl Management {
    pub(super) async fn create_key(
        &self,
        tenant: &str,
        mut new: NewKey,
        maker: &Grant,
        view: &View,
    ) -> Result<Value, ApiError> {
        has_project(view, tenant, new.project.as_deref())?;
        new.expires = expiry(new.expires, maker.expires, Timestamp::now())?;
        let added = self.registry.add_key(tenant, new, &maker.principal.subject, MAX_KEYS).await;
        let (key, entry) = added.map_err(api_error)?;
        let _ = self.registry.wait("Tenant", tenant, TIMEOUT).await;
        let mut created = describe_key(&entry);
        created["key"] = key.into();
        Ok(created)
    }

    pub(super) async fn delete_key(
        &self,
        tenant: &str,
        name: &str,
    ) -> Result<Response<Body>, ApiError> {
        self.registry.remove_key(tenant, name).await.map_err(api_error)?;
        Ok(body::no_content())
    }
}

fn api_error(error: KeyError) -> ApiError {
    match error {
        KeyError::NameTaken | KeyError::TooMany => {
            refuse(StatusCode::CONFLICT, "The tenant has a key of this name, or 100 keys.")
        }
        KeyError::NoTenant(_) | KeyError::NoSuchKey(_) => no_such(),
        KeyError::Failed(cause) => failed(cause),
    }
}

pub fn describe_key(key: &KeySpec) -> Value {
    json!({ "name": key.name, "role": key.role, "scope": key.scope.unwrap_or_default(), "expires": key.expires, "project": key.project, "createdBy": key.created_by })
}
