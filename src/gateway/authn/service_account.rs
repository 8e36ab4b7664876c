//! Asks the API server about a service account's token.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewStatus};
use kube::{Api, Client, api::PostParams};
use sandgate_tenancy::access::{CredentialSource, Principal, SERVICE_ACCOUNT_PREFIX};
use serde_json::json;
use tokio::time::timeout;
use tracing::warn;

use super::{Identity, token::Claims};
use crate::{audit::Auth, gateway::error::ApiError};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Reviewer {
    pub client: Client,
    pub audience: String,
}

impl Reviewer {
    /// Other tokens and keys are not shown to the API server.
    pub fn might_accept(&self, claims: &Claims) -> bool {
        claims.is_for(&self.audience)
            && claims.text("sub").is_some_and(|subject| subject.starts_with(SERVICE_ACCOUNT_PREFIX))
    }

    /// The outer error means that there is no verdict.
    pub async fn review(&self, token: &[u8]) -> Result<Result<Identity, ApiError>, ApiError> {
        let ask = async {
            let spec = json!({ "token": str::from_utf8(token)?, "audiences": [self.audience] });
            let review: TokenReview = serde_json::from_value(json!({ "spec": spec }))?;
            let api = Api::all(self.client.clone());
            anyhow::Ok(timeout(TIMEOUT, api.create(&PostParams::default(), &review)).await??)
        };
        let review = ask.await.map_err(|error| {
            warn!("cannot review a token: {error}");
            ApiError::CannotVerify
        })?;
        let refused = ApiError::InvalidToken("The API server does not accept the token.");
        Ok(review.status.and_then(|status| self.identity(status)).ok_or(refused))
    }

    fn identity(&self, status: TokenReviewStatus) -> Option<Identity> {
        let accepted =
            status.authenticated == Some(true) && status.audiences?.contains(&self.audience);
        let name = status
            .user?
            .username
            .filter(|name| accepted && name.starts_with(SERVICE_ACCOUNT_PREFIX))?;
        let principal = Principal {
            subject: name,
            groups: Vec::new(),
            source: CredentialSource::Configuration,
        };
        Some(Identity::new(principal, Auth::ServiceAccount))
    }
}
