//! Whether a request may reach the sandbox that it names, which takes a look at that sandbox.

use sandgate_tenancy::MAKER_LABEL;

use crate::{
    gateway::{
        authn::sandbox_token::ENDED,
        authz::Grant,
        error::ApiError,
        upstream::{
            Call,
            delegate::Delegate,
            locate::{Location, Locator},
        },
    },
    k8s::Sandbox,
};

/// Finds the sandbox, and refuses one that the grant's scope or token does not cover.
pub async fn locate(
    call: &Call<'_>,
    grant: &Grant,
    id: &str,
    locator: Option<&Locator>,
) -> Result<Location, ApiError> {
    let location = match locator {
        Some(locator) => locator.locate(&grant.tenant, id, call.usage).await?,
        None => Location::OtherKind,
    };
    match &location {
        Location::Found(sandbox, _) => check(grant, id, sandbox)?,
        _ if grant.owner.is_none() && grant.token.is_none() => {}
        // Only the server can tell who made it.
        Location::OtherKind if grant.token.is_none() => {
            let found =
                Box::pin(async { Delegate::of(call).get(&format!("/v1/sandboxes/{id}")).await });
            let found = found.await?;
            let found = found.ok_or_else(|| ApiError::NoSuchSandbox(id.into()))?;
            check_maker(grant, id, found["metadata"][MAKER_LABEL].as_str())?;
        }
        _ => return Err(ApiError::NoSuchSandbox(id.into())),
    }
    Ok(location)
}

pub fn check(grant: &Grant, id: &str, sandbox: &Sandbox) -> Result<(), ApiError> {
    if grant.token.as_ref().is_some_and(|token| !token.holds_for(sandbox)) {
        return Err(ENDED);
    }
    check_maker(grant, id, sandbox.maker.as_deref())
}

fn check_maker(grant: &Grant, id: &str, maker: Option<&str>) -> Result<(), ApiError> {
    let is_covered = grant.owner.as_ref().is_none_or(|owner| maker == Some(owner.as_str()));
    is_covered.then_some(()).ok_or_else(|| ApiError::anothers_sandbox(id))
}
