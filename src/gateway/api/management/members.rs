//! `/members`: invitations of users, groups and service accounts.

use std::time::Duration;

use futures_util::future::try_join_all;
use http::StatusCode;
use jiff::Timestamp;
use sandgate_tenancy::resources::{CREATED_BY_ANNOTATION, MemberSpec, MembershipSpec, Object};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Management, TIMEOUT, expiry, failed, has_project, refuse};
use crate::{
    directory::{registry::membership_name, resources::View},
    gateway::{
        authz::{Grant, caller::Acceptance},
        error::ApiError,
    },
};

const ACCEPTANCE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct NewMember {
    project: Option<String>,
    expires: Option<Timestamp>,
    #[serde(flatten)]
    member: MemberSpec,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Management {
    pub(super) async fn grant(
        &self,
        tenant: &str,
        new: NewMember,
        maker: &Grant,
        view: &View,
    ) -> Result<Value, ApiError> {
        if !new.unknown.is_empty() {
            return Err(refuse(
                StatusCode::BAD_REQUEST,
                "A member has a role, a scope, a project, an expiry, and a user, a group or a serviceAccount.",
            ));
        }
        has_project(view, tenant, new.project.as_deref())?;
        let mut spec = MembershipSpec {
            tenant: tenant.into(),
            project: new.project,
            invited: true,
            expires: expiry(new.expires, maker.expires, Timestamp::now())?,
            member: new.member,
        };
        let name = membership_name(&spec)
            .map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))?;
        let mut stored =
            self.registry.get::<MembershipSpec>("Membership", &name).await.map_err(failed)?;
        // Revived, it would count as accepted.
        if stored
            .take_if(|membership| {
                membership.spec.expires.is_some_and(|end| end <= Timestamp::now())
            })
            .is_some()
        {
            self.registry.delete("Membership", &name).await.map_err(failed)?;
        }
        if let Some(Object { spec: stored, .. }) = stored {
            spec.invited = stored.invited;
            spec.member.scope = spec.member.scope.or(stored.member.scope);
            // Granting it again must neither cut it short unasked, nor give it more for longer.
            let outlasts =
                maker.expires.is_some_and(|end| stored.expires.is_none_or(|own| own > end));
            if outlasts && new.expires.is_none() {
                let scope = |member: &MemberSpec| member.scope.unwrap_or_default();
                if spec.member.role > stored.member.role
                    || scope(&spec.member) > scope(&stored.member)
                {
                    let message = "This membership outlasts your own access, so you cannot raise its role \
                                   or widen its scope. Give `expires` to shorten it.";
                    return Err(refuse(StatusCode::CONFLICT, message));
                }
                spec.expires = stored.expires;
            }
        }
        self.registry
            .put("Membership", &name, json!(spec), &maker.principal.subject)
            .await
            .map_err(failed)?;
        let _ = self.registry.wait("Membership", &name, TIMEOUT).await;
        let member = self.registry.get("Membership", &name).await.map_err(failed)?;
        Ok(describe_member(&member.ok_or(ApiError::ClusterFailed)?))
    }

    /// Notes on the Memberships that their subject uses them.
    pub async fn accept(&self, acceptance: Acceptance<'_>) -> Result<(), ApiError> {
        let Acceptance { memberships, subject, as_default } = acceptance;
        let notes = memberships.iter().map(|name| self.registry.accept(name, subject, as_default));
        timeout(ACCEPTANCE_TIMEOUT, try_join_all(notes)).await.map_err(failed)?.map_err(failed)?;
        Ok(())
    }
}

pub fn describe_member(Object { metadata, spec, .. }: &Object<MembershipSpec>) -> Value {
    let mut member = json!(spec.member);
    (member["name"], member["project"]) = (json!(metadata.name), json!(spec.project));
    member["scope"] = json!(spec.member.scope.unwrap_or_default());
    member["expires"] = json!(spec.expires);
    member["createdBy"] = json!(metadata.annotations.get(CREATED_BY_ANNOTATION));
    member
}
