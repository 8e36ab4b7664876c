//! Tenants as cluster resources: `crds`, `tenant`, `project`, `grant` and `revoke`.
//!
//! Each may be run again with the same result, and returns once the change is in force.

mod check;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use kube::config::Kubeconfig;
use sandgate_tenancy::{
    Namespace,
    access::{Role, Scope},
    resources::{self, MemberSpec, MembershipSpec, Object, ProjectSpec, TenantSpec},
};
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;

use super::{Manifests, Output};
use crate::{
    app::config_file,
    config::Cluster,
    directory::{
        registry::{Registry, membership_name, project_name},
        replicas,
    },
    k8s,
    util::text::visible,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the definitions of Tenant, Project and Membership
    Crds {
        /// The form of the objects
        #[arg(short, long, value_enum, default_value = "yaml")]
        output: Manifests,
    },
    /// Manage Tenant resources
    Tenant {
        #[command(flatten)]
        access: Access,
        #[command(subcommand)]
        command: TenantCommand,
    },
    /// Manage projects, which are additional namespaces of a tenant
    Project {
        #[command(flatten)]
        access: Access,
        #[command(subcommand)]
        command: ProjectCommand,
    },
    /// Give a user, group or service account a role in a tenant or project
    Grant {
        /// view, edit or admin
        #[arg(long)]
        role: Role,
        /// own, for only the sandboxes that the member makes, or tenant [default: tenant, or as granted before]
        #[arg(long)]
        scope: Option<Scope>,
        #[command(flatten)]
        member: Member,
    },
    /// Remove a role that `grant` gave
    Revoke(Member),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use the cluster of this sandgate.toml instead
    #[arg(short, long, global = true, value_name = "FILE", conflicts_with = "kubeconfig")]
    config: Option<PathBuf>,
    /// How long to wait for readiness
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 60)]
    timeout: u16,
}

#[derive(clap::Subcommand)]
pub enum TenantCommand {
    /// Make a tenant and its fenced namespace, or change these fields of one
    Create {
        name: Namespace,
        #[arg(long)]
        display_name: Option<String>,
        #[command(flatten)]
        space: Space,
    },
    /// List the tenants
    List(Listing),
    /// Revoke all access. The namespaces stay, unless they were made with --delete-namespace
    Delete { name: Namespace },
    /// Test a tenant's isolation on the live cluster. Changes nothing
    Check(check::Args),
}

#[derive(clap::Subcommand)]
pub enum ProjectCommand {
    /// Make a project, or change these fields of one
    Create {
        name: Namespace,
        #[arg(long)]
        tenant: Namespace,
        #[command(flatten)]
        space: Space,
    },
    /// List the projects
    List {
        #[arg(long)]
        tenant: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Revoke all access. The namespace stays, unless it was made with --delete-namespace
    Delete {
        name: Namespace,
        #[arg(long)]
        tenant: Namespace,
    },
}

#[derive(clap::Args)]
pub struct Space {
    /// [default: the tenant's name, or TENANT-PROJECT]
    #[arg(long)]
    namespace: Option<Namespace>,
    /// Take over the namespace if it exists, and everything in it
    #[arg(long)]
    adopt: bool,
    /// Delete the namespace and its data when this is deleted
    #[arg(long)]
    delete_namespace: bool,
    /// Undo --delete-namespace
    #[arg(long, conflicts_with = "delete_namespace")]
    keep_namespace: bool,
    /// Such as sandboxes=20,limits.cpu=16. An empty amount removes that limit
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = pair)]
    quota: Vec<(String, Value)>,
}

#[derive(clap::Args)]
pub struct Listing {
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("who").required(true).args(["user", "group", "service_account"]))]
pub struct Member {
    #[arg(long)]
    tenant: Namespace,
    /// Only in this project
    #[arg(long)]
    project: Option<String>,
    /// With its source, as in corp:ann
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    group: Option<String>,
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service_account: Option<String>,
    #[command(flatten)]
    access: Access,
}

/// Exits as for any other usage error.
pub fn check_scope(scope: Option<Scope>, role: Role) {
    if let Err(why) = Scope::for_role(scope, role) {
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{why}\n")).exit()
    }
}

fn pair(text: &str) -> Result<(String, Value), &'static str> {
    text.split_once('=')
        .map(|(name, value)| {
            (name.trim().into(), json!(Some(value.trim()).filter(|value| !value.is_empty())))
        })
        .ok_or("write it like sandboxes=20")
}

impl Access {
    pub async fn registry(&self) -> anyhow::Result<Registry> {
        Ok(Registry(match (&self.config, &self.kubeconfig) {
            (Some(path), _) => k8s::client(config_file::load_cluster(path)?.1).await?,
            (_, Some(path)) => {
                // The parser's own message would quote the file, tokens included.
                let file = Kubeconfig::read_from(path)
                    .ok()
                    .with_context(|| format!("{}: no readable kubeconfig", path.display()))?;
                k8s::client(Cluster::Kubeconfig(Box::new(file))).await?
            }
            _ => kube::Client::try_default()
                .await
                .ok()
                .context("no cluster is configured; pass --kubeconfig")?,
        }))
    }

    pub fn time_limit(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    async fn put(&self, kind: &str, name: &str, spec: Value) -> anyhow::Result<()> {
        let registry = self.registry().await?;
        if let Some(tenant) = spec["tenant"].as_str() {
            ensure!(
                registry.get::<Value>("Tenant", tenant).await?.is_some(),
                "there is no Tenant {tenant}"
            );
        }
        if let Some((tenant, project)) = spec["tenant"].as_str().zip(spec["project"].as_str()) {
            registry.require_project(tenant, project).await?;
        }
        registry
            .put(kind, name, spec, &registry.user().await?)
            .await
            .with_context(|| format!("cannot write {kind} {name}"))?;
        let namespace = registry.wait(kind, name, self.time_limit()).await?.status.namespace;
        let place =
            namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
        Ok(writeln!(io::stdout(), "{kind} {name} is ready{place}")?)
    }

    async fn delete(&self, kind: &str, names: &[&str]) -> anyhow::Result<()> {
        let registry = self.registry().await?;
        let mut deleted = false;
        for name in names {
            if let (true, version) = registry.delete_watched(kind, name).await? {
                deleted = writeln!(io::stdout(), "{kind} {name} is deleted").map(|()| true)?;
                confirm(&registry, kind, Change::Made(version)).await;
            }
        }
        if !deleted {
            writeln!(io::stdout(), "there is no such {kind}")?;
            confirm(&registry, kind, Change::None).await;
        }
        Ok(())
    }
}

pub enum Change {
    /// With its resource version, if that is known.
    Made(Option<u64>),
    None,
}

/// Warns unless every replica has a revocation. It is stored either way.
pub async fn confirm(registry: &Registry, kind: &str, change: Change) {
    let confirmed = match change {
        Change::Made(None) => Err(anyhow::anyhow!("the API server did not report it")),
        Change::Made(version) => replicas::confirm(&registry.0, kind, version).await,
        Change::None => replicas::confirm(&registry.0, kind, None).await,
    };
    if let Err(error) = confirmed {
        let why = k8s::explain(&error);
        eprintln!("warning: cannot confirm that all replicas have the change: {why}");
    }
}

impl Space {
    /// Only what was given, so that running the command again changes nothing else.
    fn spec(&self, own: Value) -> Value {
        let mut spec = json!({});
        let given = json!({
            "namespace": self.namespace,
            "adoptNamespace": self.adopt.then_some(true),
            "deletionPolicy": self.delete_namespace.then_some("Delete").or(self.keep_namespace.then_some("Retain")),
        });
        [given, own].iter().for_each(|fields| json_patch::merge(&mut spec, fields));
        if !self.quota.is_empty() {
            spec["quota"] = Map::from_iter(self.quota.clone()).into();
        }
        spec
    }
}

impl Member {
    fn spec(&self, role: Role, scope: Option<Scope>) -> MembershipSpec {
        let (user, group, service_account) =
            (self.user.clone(), self.group.clone(), self.service_account.clone());
        let member = MemberSpec { user, group, service_account, role, scope };
        MembershipSpec {
            tenant: self.tenant.to_string(),
            project: self.project.clone(),
            invited: false,
            expires: None,
            member,
        }
    }

    /// Finds Memberships by what they say, since somebody else may have named them.
    async fn revoke(&self) -> anyhow::Result<()> {
        let (registry, spec) = (self.access.registry().await?, self.spec(Role::View, None));
        let (name, all) =
            (membership_name(&spec)?, registry.list::<MembershipSpec>("Membership").await?);
        let same = all.iter().filter(|membership| {
            membership_name(&membership.spec).is_ok_and(|other| other == name)
        });
        self.access
            .delete(
                "Membership",
                &same.map(|membership| &*membership.metadata.name).collect::<Vec<_>>(),
            )
            .await?;
        let listed = registry
            .get::<TenantSpec>("Tenant", &spec.tenant)
            .await?
            .map(|tenant| tenant.spec.members)
            .unwrap_or_default();
        let tenant = spec.tenant.parse()?;
        let stays =
            listed.iter().any(|member| member.subject(&tenant) == spec.member.subject(&tenant));
        ensure!(
            !stays,
            "it is still a member, through spec.members of Tenant {tenant}; remove it there"
        );
        Ok(())
    }
}

impl Listing {
    fn print<'a, Spec: 'a>(
        &self,
        second: &str,
        rows: impl Iterator<Item = (&'a str, &'a str, &'a Object<Spec>)>,
    ) -> io::Result<()> {
        let row = |(name, other, object): (&str, &str, &Object<Spec>)| {
            let (ready, message) = object
                .ready()
                .map_or((false, "no status yet"), |ready| (ready.status == "True", &ready.message));
            json!({ "name": name, second: other, "namespace": object.status.namespace, "ready": ready, "message": message })
        };
        let (rows, mut out): (Vec<_>, _) = (rows.map(row).collect(), io::stdout());
        if let Output::Json = self.output {
            return writeln!(out, "{:#}", json!(rows));
        }
        writeln!(out, "{:20} {:24} {:24} STATUS", "NAME", second.to_uppercase(), "NAMESPACE")?;
        rows.iter().try_for_each(|row| {
            let [name, other, namespace, message] = ["name", second, "namespace", "message"]
                .map(|column| visible(row[column].as_str().unwrap_or("-")));
            writeln!(
                out,
                "{name:20} {other:24} {namespace:24} {}",
                if row["ready"] == true { "ready" } else { &message }
            )
        })
    }
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    Runtime::new()?.block_on(async {
        match command {
            Command::Crds { output } => return output.print(&resources::definitions()),
            Command::Tenant { access, command } => match command {
                TenantCommand::Create { name, display_name, space } => {
                    access
                        .put(
                            "Tenant",
                            name.as_str(),
                            space.spec(json!({ "displayName": display_name })),
                        )
                        .await?;
                }
                TenantCommand::List(listing) => {
                    let all = access.registry().await?.list::<TenantSpec>("Tenant").await?;
                    listing.print(
                        "displayName",
                        all.iter().map(|tenant| {
                            (&*tenant.metadata.name, &*tenant.spec.display_name, &**tenant)
                        }),
                    )?;
                }
                TenantCommand::Delete { name } => access.delete("Tenant", &[name.as_str()]).await?,
                TenantCommand::Check(args) => {
                    return check::run(args, access.registry().await?).await;
                }
            },
            Command::Project { access, command } => {
                let all = access.registry().await?.list::<ProjectSpec>("Project").await?;
                let object = |tenant: &Namespace, name: &Namespace| {
                    let existing = all.iter().find(|project| {
                        project.spec.tenant == tenant.as_str() && project.spec.name == name.as_str()
                    });
                    existing.map_or_else(
                        || project_name(tenant.as_str(), name.as_str()),
                        |project| project.metadata.name.clone(),
                    )
                };
                match command {
                    ProjectCommand::Create { name, tenant, space } => {
                        access
                            .put(
                                "Project",
                                &object(tenant, name),
                                space.spec(json!({ "tenant": tenant, "name": name })),
                            )
                            .await?;
                    }
                    ProjectCommand::List { tenant, listing } => {
                        let own = all.iter().filter(|project| {
                            tenant.as_ref().is_none_or(|tenant| *tenant == project.spec.tenant)
                        });
                        listing.print(
                            "tenant",
                            own.map(|project| {
                                (&*project.spec.name, &*project.spec.tenant, &**project)
                            }),
                        )?;
                    }
                    ProjectCommand::Delete { name, tenant } => {
                        access.delete("Project", &[&object(tenant, name)]).await?
                    }
                }
            }
            Command::Grant { role, scope, member } => {
                check_scope(*scope, *role);
                let spec = member.spec(*role, *scope);
                member.access.put("Membership", &membership_name(&spec)?, json!(spec)).await?;
            }
            Command::Revoke(member) => member.revoke().await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
