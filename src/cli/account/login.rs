//! `sandgate login` and `sandgate logout`.

use std::io;

use anyhow::{Context, bail, ensure};
use sandgate_tenancy::access::{Issuer, is_safe_url};
use serde::Deserialize;

use super::{
    Account, GatewayArgs, browser, describe,
    provider::Provider,
    store::{Login, Store},
};
use crate::{net::oidc, util::text::visible};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    gateway: GatewayArgs,
    /// The name of one of the gateway's issuers, or with --client-id the URL of a tenant's own
    #[arg(long)]
    issuer: Option<String>,
    /// The audience of a tenant's own issuer
    #[arg(long, requires = "issuer")]
    client_id: Option<String>,
    /// A further scope to ask for, such as email or groups
    #[arg(long)]
    scope: Vec<String>,
    /// Show a code to enter on another device. This is the default where there is no browser
    #[arg(long)]
    device: bool,
    /// The loopback port that the browser comes back to [default: any]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn login(args: &Args) -> anyhow::Result<()> {
    let account = Account::open(&args.gateway)?;
    let (issuer, client_id, scopes) = match (&args.issuer, &args.client_id) {
        (Some(url), Some(client_id)) => (url.clone(), client_id.clone(), Vec::new()),
        (name, _) => {
            let issuer = offered(&account, name.as_deref()).await?;
            (issuer.url, issuer.audience, issuer.scopes)
        }
    };
    ensure!(is_safe_url(&issuer), "the issuer must be an https:// URL");
    eprintln!("Signing in at {} as client {}", visible(&issuer), visible(&client_id));
    let scope =
        [&["openid".into(), "offline_access".into()], &scopes[..], &args.scope].concat().join(" ");
    let provider = Provider::discover(&account.http, &issuer, &client_id).await?;
    let tokens = if args.device || !browser::is_at_hand() {
        provider.by_device_code(&scope).await?
    } else {
        browser::sign_in(&provider, &scope, args.port.unwrap_or(0)).await?
    };
    let me = account.whoami_as(&tokens.id_token).await.context("the gateway refuses the token")?;

    let mut store = Store::open()?;
    store.content.last = Some(account.gateway.clone());
    store
        .content
        .logins
        .insert(account.gateway, Login { issuer, client_id, ca: account.ca, tokens });
    store.save()?;
    Ok(describe(&me, &mut io::stdout())?)
}

async fn offered(account: &Account, name: Option<&str>) -> anyhow::Result<Issuer> {
    #[derive(Deserialize)]
    struct Offer {
        issuers: Vec<Issuer>,
    }
    let Offer { issuers } =
        oidc::get(&account.http, &format!("{}/v1/login", account.gateway)).await?;
    let fitting: Vec<_> =
        issuers.iter().filter(|issuer| name.is_none_or(|name| name == issuer.name)).collect();
    let names: Vec<_> = issuers.iter().map(|issuer| visible(&issuer.name)).collect();
    match fitting[..] {
        [only] => Ok(only.clone()),
        _ if issuers.is_empty() => {
            bail!("the gateway has no issuer for everyone; pass --issuer URL and --client-id")
        }
        _ => bail!("pass --issuer with one of: {}", names.join(", ")),
    }
}

pub async fn logout(account: &Account) -> anyhow::Result<()> {
    let mut store = Store::open()?;
    let Some(login) = store.content.logins.remove(&account.gateway) else {
        eprintln!("Not logged in to {}", account.gateway);
        return Ok(());
    };
    store.save()?;
    drop(store);
    let revoked = async {
        Provider::discover(&account.http, &login.issuer, &login.client_id)
            .await?
            .revoke(&login.tokens)
            .await
    };
    if let Err(error) = revoked.await {
        eprintln!("warning: the login is forgotten here, but not revoked at the issuer: {error:#}");
    }
    eprintln!("Logged out of {}", account.gateway);
    Ok(())
}
