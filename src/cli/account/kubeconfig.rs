//! `sandgate kubeconfig`.

use std::{
    env, fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use sandgate_tenancy::Namespace;
use serde_json::{Value, json};

use super::{Account, GatewayArgs, accesses, key, store::write_private};

pub const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    gateway: GatewayArgs,
    /// Where to write it, with mode 0600 [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let account = Account::open(&args.gateway)?;
    let gateway = &account.gateway;
    let host = gateway
        .strip_prefix("https://")
        .context("kubectl sends a credential only to an https:// gateway")?;
    let me = account.whoami().await?;
    let namespaces =
        accesses(&me).map(|(_, namespace)| serde_json::from_value(namespace["name"].clone()));
    let namespaces: Vec<Namespace> = namespaces.collect::<Result<_, _>>()?;
    let name = |namespace: &Namespace| format!("{namespace}@{host}");
    let first = namespaces.first().context("you are a member of no tenant")?;

    let user = match key() {
        Some(key) => json!({ "token": key }),
        None => json!({ "exec": {
            "apiVersion": EXEC_VERSION,
            "command": env::current_exe()?,
            "args": ["token", "--exec", "--gateway", gateway],
            "interactiveMode": "Never",
        } }),
    };
    let cluster = |namespace: &Namespace| {
        let mut cluster = json!({ "server": format!("{gateway}/k8s/@{namespace}") });
        if let Some(pem) = &account.ca {
            cluster["certificate-authority-data"] = json!(ByteString(pem.clone().into()));
        }
        json!({ "name": name(namespace), "cluster": cluster })
    };
    let context = |namespace: &Namespace| json!({ "name": name(namespace), "context": { "cluster": name(namespace), "user": host, "namespace": namespace } });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": namespaces.iter().map(cluster).collect::<Value>(),
        "contexts": namespaces.iter().map(context).collect::<Value>(),
        "users": [{ "name": host, "user": user }],
        // With several tenants, one may have invited this user unasked, so none is the current context.
        "current-context": if me["tenants"][1].is_null() { name(first) } else { String::new() },
    });
    let text = serde_saphyr::to_string(&config)?;
    let Some(path) = &args.out else { return Ok(io::stdout().write_all(text.as_bytes())?) };
    let is_ours = |old: &Value| {
        let server = |entry: &Value| {
            entry["cluster"]["server"]
                .as_str()
                .is_some_and(|at| at.starts_with(&format!("{gateway}/k8s/")))
        };
        let all = |list: &str, test: &dyn Fn(&Value) -> bool| {
            old[list].as_array().is_some_and(|entries| entries.iter().all(test))
        };
        all("clusters", &server) && all("users", &|user| user["name"] == host)
    };
    let replaceable = match fs::read_to_string(path) {
        Ok(old) => {
            crate::util::yaml::documents(&old, 1 << 20).is_ok_and(|old| old.iter().all(is_ours))
        }
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    ensure!(replaceable, "{} may hold other credentials; name a new file", path.display());
    write_private(path, text.as_bytes())
}
