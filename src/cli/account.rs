//! The commands of a gateway's callers: `login`, `logout`, `token`, `whoami` and `kubeconfig`.

mod browser;
mod kubeconfig;
mod login;
mod provider;
mod store;

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};
use sandgate_tenancy::access::is_safe_url;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::{provider::Provider, store::Store};
use super::Output;
use crate::{
    net::{oidc, tls},
    util::{files::read_text, text::visible},
};

/// The SDKs and `osb` read it too.
const KEY_VARIABLE: &str = "OPEN_SANDBOX_API_KEY";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in to a gateway with OpenID Connect
    Login(login::Args),
    /// Forget a login, and revoke it at the issuer
    Logout(GatewayArgs),
    /// Print a fresh token of the login, for the SDKs or kubectl
    Token {
        #[command(flatten)]
        gateway: GatewayArgs,
        /// Print it as an ExecCredential
        #[arg(long)]
        exec: bool,
    },
    /// Show your identity and your tenants
    Whoami {
        #[command(flatten)]
        gateway: GatewayArgs,
        /// The output format
        #[arg(short, long, value_enum, default_value = "text")]
        output: Output,
    },
    /// Write a kubeconfig with a context for each of your namespaces
    Kubeconfig(kubeconfig::Args),
}

#[derive(clap::Args)]
pub struct GatewayArgs {
    /// The gateway's URL [default: that of the last login]
    #[arg(long, value_name = "URL", value_parser = gateway_url)]
    gateway: Option<String>,
    /// A CA to trust for the gateway and the issuer, beside the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn gateway_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim_end_matches('/');
    is_safe_url(url)
        .then(|| url.to_owned())
        .ok_or("write an https:// URL; http:// is only for loopback")
}

struct Account {
    gateway: String,
    ca: Option<String>,
    http: reqwest::Client,
}

impl Account {
    fn open(args: &GatewayArgs) -> anyhow::Result<Self> {
        let store = Store::open()?;
        let gateway = args.gateway.clone().or(store.content.last.clone());
        let gateway = gateway.context("no gateway is known; pass --gateway")?;
        let read = |path: &PathBuf| read_text(path).with_context(|| path.display().to_string());
        let stored = store.content.logins.get(&gateway).and_then(|login| login.ca.clone());
        let ca = args.ca_file.as_ref().map(read).transpose()?.or(stored);
        let mut roots = tls::system_roots();
        if let Some(pem) = &ca {
            anyhow::ensure!(
                !pem.contains("PRIVATE KEY"),
                "--ca-file holds a private key; name a file with certificates only"
            );
            roots.extend(tls::roots(pem)?.roots);
        }
        Ok(Self { gateway, ca, http: oidc::client(tls::client(roots)?)? })
    }

    /// The store stays locked meanwhile, because a refresh token may be good for only one use.
    async fn token(&self) -> anyhow::Result<(String, Timestamp)> {
        let mut store = Store::open()?;
        let fix = format!("run `sandgate login --gateway {}`", self.gateway);
        let login = store.content.logins.get_mut(&self.gateway);
        let login =
            login.with_context(|| format!("not logged in; {fix}, or set {KEY_VARIABLE}"))?;
        if login.tokens.expires() > Timestamp::now() + SignedDuration::from_secs(60) {
            return Ok((login.tokens.id_token.clone(), login.tokens.expires()));
        }
        let provider = Provider::discover(&self.http, &login.issuer, &login.client_id).await?;
        login.tokens = provider
            .refresh(&login.tokens)
            .await
            .with_context(|| format!("the login has ended; {fix}"))?;
        let fresh = (login.tokens.id_token.clone(), login.tokens.expires());
        store.save()?;
        Ok(fresh)
    }

    /// With the key in the environment if there is one, and otherwise with the login.
    async fn whoami(&self) -> anyhow::Result<Value> {
        match key() {
            Some(key) => self.whoami_as(&key).await,
            None => self.whoami_as(&self.token().await?.0).await,
        }
    }

    async fn whoami_as(&self, credential: &str) -> anyhow::Result<Value> {
        let url = format!("{}/v1/whoami", self.gateway);
        let response = self.http.get(&url).bearer_auth(credential).send().await?;
        let status = response.status();
        let response: Value =
            oidc::json(response).await.with_context(|| format!("{url} answered {status}"))?;
        if !status.is_success() {
            bail!("{status}: {}", text(&response["message"]));
        }
        Ok(response)
    }
}

fn key() -> Option<String> {
    env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

fn text(value: &Value) -> String {
    visible(value.as_str().unwrap_or("-")).into_owned()
}

/// Each tenant and namespace in a response of `/v1/whoami`.
fn accesses(me: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let tenants = me["tenants"].as_array().into_iter().flatten();
    tenants.flat_map(|tenant| {
        tenant["namespaces"].as_array().into_iter().flatten().map(move |entry| (tenant, entry))
    })
}

fn describe(me: &Value, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{} (by {})", text(&me["subject"]), text(&me["auth"]))?;
    for group in me["groups"].as_array().into_iter().flatten() {
        writeln!(out, "  in group {}", text(group))?;
    }
    if accesses(me).next().is_none() {
        return writeln!(out, "You are a member of no tenant.");
    }
    writeln!(out, "\n{:20} {:20} {:20} {:6} SCOPE", "TENANT", "PROJECT", "NAMESPACE", "ROLE")?;
    accesses(me).try_for_each(|(tenant, entry)| {
        let [tenant, project, namespace, role, scope] =
            [&tenant["name"], &entry["project"], &entry["name"], &entry["role"], &entry["scope"]]
                .map(text);
        writeln!(out, "{tenant:20} {project:20} {namespace:20} {role:6} {scope}")
    })
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    Runtime::new()?.block_on(async {
        match command {
            Command::Login(args) => login::login(args).await?,
            Command::Logout(args) => login::logout(&Account::open(args)?).await?,
            Command::Kubeconfig(args) => kubeconfig::run(args).await?,
            Command::Token { gateway, exec } => {
                let (token, expires) = Account::open(gateway)?.token().await?;
                let status = json!({ "token": token, "expirationTimestamp": expires });
                let credential = json!({ "apiVersion": kubeconfig::EXEC_VERSION, "kind": "ExecCredential", "status": status });
                writeln!(io::stdout(), "{}", if *exec { credential.to_string() } else { token })?;
            }
            Command::Whoami { gateway, output } => {
                let me = Account::open(gateway)?.whoami().await?;
                match output {
                    Output::Json => writeln!(io::stdout(), "{me:#}")?,
                    Output::Text => describe(&me, &mut io::stdout())?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
