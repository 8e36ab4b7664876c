//! OpenSandbox's `tenants.toml`, with sandgate's additions.

mod access;
mod fields;
mod settings;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, hash::Hash};

use toml::de::DeTable;

use self::fields::{Reader, Table, Value};
use crate::{
    Directory, KeyDigest, Limits, Namespace, Origin, OwnServer, Policy, Problem, Problems,
    Settings, Source, TenantName, TenantNamespace, access::Issuer,
};

const TENANT_FIELDS: &[&str] = &[
    "policy",
    "limits",
    "name",
    "namespace",
    "api_keys",
    "upstream",
    "keys",
    "members",
    "issuers",
];

/// What the rest of the configuration has claimed, and so no tenant may.
#[derive(Clone, Debug, Default)]
pub struct Reserved {
    pub unmanaged_namespaces: Vec<Namespace>,
    /// Where sandgate and OpenSandbox run, if not in the usual namespaces.
    pub platform_namespaces: Vec<Namespace>,
    pub shared_server: Option<Origin>,
    /// Those that may vouch for any tenant.
    pub issuers: Vec<Issuer>,
    /// The other sources of names that the gateway is set up for. Absent with no gateway.
    pub sources: Option<Vec<String>>,
}

impl Reserved {
    pub fn allows(&self, namespace: &Namespace) -> bool {
        !namespace.is_system()
            && !self.unmanaged_namespaces.contains(namespace)
            && !self.platform_namespaces.contains(namespace)
    }
}

#[derive(Debug)]
pub struct Parsed {
    pub directory: Directory,
    pub warnings: Vec<Problem>,
}

/// Reads a whole file and reports all of its errors together.
pub fn parse(source: &Source, reserved: &Reserved) -> Result<Parsed, Problems> {
    let root = DeTable::parse(source.text()).map_err(|error| {
        let problem = source.toml_problem(&error);
        Problem { message: format!("fix the TOML syntax: {}", problem.message), ..problem }
    })?;
    let root = Table { fields: root.get_ref(), offset: 0 };
    let mut file = File {
        reader: Reader::new(source),
        reserved,
        directory: Directory::default(),
        namespaces: Claims::default(),
        keys: Claims::default(),
        servers: Claims::default(),
        server_keys: Vec::new(),
        sources: Vec::new(),
    };
    for issuer in &reserved.issuers {
        file.directory.add_issuer(issuer.clone()).map_err(|fix| source.problem(0, fix))?;
    }
    file.root(root);
    file.warn_of_unknown_sources();
    let warnings = file.reader.finish()?;
    Ok(Parsed { directory: file.directory, warnings })
}

struct File<'a> {
    reader: Reader<'a>,
    reserved: &'a Reserved,
    directory: Directory,
    namespaces: Claims<Namespace>,
    keys: Claims<KeyDigest>,
    servers: Claims<Origin>,
    server_keys: Vec<(KeyDigest, Claimant)>,
    /// Where each member's name comes from, and its offset.
    sources: Vec<(String, usize)>,
}

impl File<'_> {
    fn root(&mut self, root: Table) {
        self.reader.lenient_fields(root, &["tenants", "defaults"]);
        let entry = &TENANT_FIELDS[2..];
        self.reader.misplaced_fields(root, entry, "put a `[[tenants]]` line above it");
        self.reader.misplaced_fields(root, &["policy"], "write `[defaults.policy]`");
        self.reader.misplaced_fields(root, &["limits"], "write `[defaults.limits]`");
        self.reader.misplaced_fields(root, Limits::NAMES, "put `[defaults.limits]` above it");
        self.reader.misplaced_fields(root, Policy::NAMES, "put `[defaults.policy]` above it");
        if let Some(defaults) = root.get("defaults") {
            self.defaults(defaults);
        }
        let Some(tenants) = root.get("tenants") else { return };
        let entries = self.reader.array(tenants, "start each tenant with `[[tenants]]`");
        for entry in entries.unwrap_or_default() {
            if let Some(table) = self.reader.table(entry, "start each tenant with `[[tenants]]`") {
                self.tenant(table);
            }
        }
        for (digest, holder) in &self.server_keys {
            if let Some(other) = self.keys.0.get(digest).filter(|other| other.name != holder.name) {
                let other = other.describe(&self.reader);
                let message = format!("this server's key is also a key of {other}; change one");
                self.reader.error(holder.offset, message);
            }
        }
    }

    fn defaults(&mut self, value: &Value) -> Option<()> {
        let table = self.reader.table(value, "write `[defaults.policy]`")?;
        self.reader.strict_fields(table, &["policy", "limits"]);
        let Directory { default_policy, default_limits, .. } = &mut self.directory;
        *default_policy = settings::read(&mut self.reader, table, "policy", default_policy);
        *default_limits = settings::read(&mut self.reader, table, "limits", default_limits);
        Some(())
    }

    fn tenant(&mut self, table: Table) -> Option<()> {
        self.reader.lenient_fields(table, TENANT_FIELDS);
        self.reader.misplaced_fields(table, Policy::NAMES, "put `[tenants.policy]` above it");
        self.reader.misplaced_fields(table, Limits::NAMES, "put `[tenants.limits]` above it");
        let Directory { default_policy, default_limits, .. } = &self.directory;
        let policy = settings::read(&mut self.reader, table, "policy", default_policy);
        let limits = settings::read(&mut self.reader, table, "limits", default_limits);
        let name = self.reader.required(table, "name", r#"name = "team-a""#);
        let namespace = self.reader.required(table, "namespace", r#"namespace = "team-a""#);

        let name: TenantName = self.reader.parse(name?, "name")?;
        let namespace = namespace.and_then(|value| self.namespace(value, &name));
        let keys = self.keys(table, &name, namespace.as_ref());
        let members = self.members(table, &name);
        self.issuers(table, &name);
        let is_empty = |field| {
            table.get(field).is_none_or(|value| {
                value.get_ref().as_array().is_some_and(|items| items.is_empty())
            })
        };
        if ["api_keys", "keys", "members"].into_iter().all(is_empty) {
            let message =
                format!("tenant `{name}` has no keys or members; add one, or remove the tenant");
            self.reader.error(
                table.get("api_keys").map_or(table.offset, |value| value.span().start),
                message,
            );
        }
        let own_server = match table.get("upstream") {
            Some(value) => Some(self.own_server(value, &name)?),
            None => None,
        };

        let tenant = TenantNamespace {
            name,
            namespace: namespace?,
            project: None,
            shares_quota: false,
            own_server: own_server.map(Box::new),
            policy,
            limits,
        };
        self.directory.add(tenant, keys, members);
        Some(())
    }

    fn namespace(&mut self, value: &Value, name: &TenantName) -> Option<Namespace> {
        let namespace: Namespace = self.reader.parse(value, "namespace")?;
        let offset = value.span().start;
        let conflict =
            if namespace.is_system() || self.reserved.platform_namespaces.contains(&namespace) {
                "is a system namespace".to_owned()
            } else if self.reserved.unmanaged_namespaces.contains(&namespace) {
                "is listed in `unmanaged_namespaces`".to_owned()
            } else if let Some(owner) = self.namespaces.claim(namespace.clone(), name, offset) {
                format!("already belongs to {}", owner.describe(&self.reader))
            } else {
                return Some(namespace);
            };
        let fix = format!("give tenant `{name}` a namespace of its own");
        self.reader.error(offset, format!("namespace `{namespace}` {conflict}; {fix}"));
        None
    }

    fn own_server(&mut self, value: &Value, name: &TenantName) -> Option<OwnServer> {
        let table =
            self.reader.table(value, r#"write `upstream = { url = "…", api_key = "…" }`"#)?;
        self.reader.strict_fields(table, &["url", "api_key"]);
        let url = self.reader.required(table, "url", r#"url = "http://…""#);
        let key = self.reader.required(table, "api_key", r#"api_key = "…""#);
        let (url, key) = (url?, key?);
        let origin: Origin = self.reader.parse(url, "url")?;
        let api_key = self.reader.string(key, "api_key")?;
        if !fits_a_header(api_key) {
            self.reader.error(key.span().start, format!("`api_key` is unusable: {KEY_CHARACTERS}"));
        }
        let holder = Claimant { name: name.clone(), offset: key.span().start };
        self.server_keys.push((KeyDigest::of(api_key.as_bytes()), holder));

        // A single-tenant server has one namespace, so sharing the server shares the namespace.
        let offset = url.span().start;
        if self.reserved.shared_server.as_ref() == Some(&origin) {
            self.reader.error(offset, "this is the shared server; remove the tenant's `upstream`");
        } else if let Some(owner) = self.servers.claim(origin.clone(), name, offset) {
            let owner = owner.describe(&self.reader);
            let fix = format!("give tenant `{name}` a server of its own");
            self.reader.error(offset, format!("this server already belongs to {owner}; {fix}"));
        }
        Some(OwnServer { origin, api_key: api_key.into() })
    }
}

const KEY_CHARACTERS: &str = "use printable ASCII characters, with no space at either end";

fn fits_a_header(key: &str) -> bool {
    !key.is_empty() && key.trim() == key && key.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Things that only one entry may have, and who has them.
struct Claims<T>(HashMap<T, Claimant>);

struct Claimant {
    name: TenantName,
    offset: usize,
}

impl<T> Default for Claims<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Claims<T> {
    /// Returns the earlier claimant, if there is one.
    fn claim(&mut self, thing: T, name: &TenantName, offset: usize) -> Option<&Claimant> {
        let first = self.0.entry(thing).or_insert_with(|| Claimant { name: name.clone(), offset });
        (first.offset != offset).then_some(first)
    }
}

impl Claimant {
    fn describe(&self, reader: &Reader) -> String {
        format!("tenant `{}` (line {})", self.name, reader.line(self.offset))
    }
}
