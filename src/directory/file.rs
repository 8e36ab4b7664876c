//! The tenants file on disk.

use std::{io, path::PathBuf, sync::Arc};

use sandgate_tenancy::{
    PolicyDigest, Problem, Problems, Source,
    file::{self, Parsed, Reserved},
};
use sandgate_webhook::Settings;

use crate::{config::Rules, util::files::read_text};

pub struct TenantsFile {
    pub(super) path: PathBuf,
    pub(super) optional: bool,
    pub reserved: Reserved,
    pub(super) settings: Arc<Settings>,
    pub(super) server_keys: Option<PathBuf>,
    /// The gateway runs with no `[upstream] url`.
    lacks_shared_server: bool,
}

impl TenantsFile {
    pub fn of(rules: &Rules) -> Self {
        let reserved = Reserved {
            unmanaged_namespaces: rules.settings.unmanaged_namespaces.clone(),
            shared_server: rules.shared_server.clone(),
            issuers: rules.issuers.clone(),
            platform_namespaces: rules.platform_namespaces.clone(),
            sources: rules.has_gateway.then(|| rules.sources.clone()),
        };
        let lacks_shared_server = rules.has_gateway && reserved.shared_server.is_none();
        Self {
            path: rules.tenants_file.clone(),
            optional: rules.tenants_file_optional,
            reserved,
            server_keys: rules.server_keys.clone(),
            settings: rules.settings.clone(),
            lacks_shared_server,
        }
    }

    pub fn load(&self) -> Result<Parsed, Problems> {
        match read_text(&self.path) {
            Err(error) if self.optional && error.kind() == io::ErrorKind::NotFound => {
                let mut parsed = self.parse(Ok(String::new()))?;
                parsed
                    .warnings
                    .push(Problem::in_file(&self.path, "does not exist, so there are no tenants"));
                Ok(parsed)
            }
            text => self.parse(text),
        }
    }

    pub(super) fn parse(&self, text: io::Result<String>) -> Result<Parsed, Problems> {
        let text = text.map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::NotFound => "; create it, or set `[tenants] file`",
                io::ErrorKind::InvalidData => "; save it as UTF-8",
                _ => "",
            };
            Problem::in_file(&self.path, format!("cannot read the tenants file: {error}{fix}"))
        })?;
        let mut parsed = file::parse(&Source::new(&self.path, &text), &self.reserved)?;
        for tenant in parsed.directory.tenants() {
            if self.lacks_shared_server && tenant.own_server.is_none() {
                let fix = "set `[upstream] url`, or give the tenant an `upstream`";
                let message = format!("tenant `{}` has no server; {fix}", tenant.name);
                parsed.warnings.push(Problem::in_file(&self.path, message));
            }
        }
        parsed.directory.digest = PolicyDigest::of(&parsed.directory, &*self.settings);
        Ok(parsed)
    }
}
