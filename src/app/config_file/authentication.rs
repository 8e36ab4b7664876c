//! `[authentication]`.

use rustls::ClientConfig;
use sandgate_tenancy::{
    Problem,
    access::{CERTIFICATE, FRONT_PROXY, Issuer},
};

use super::{
    Loader,
    schema::{self, FileName},
};
use crate::{
    config::{Authentication, Tls},
    net::tls,
};

pub fn sources(root: &schema::Root) -> Vec<String> {
    let sources = [
        (CERTIFICATE, root.authentication.client_ca_file.is_some()),
        (FRONT_PROXY, root.authentication.front_proxy.is_some()),
        ("system", root.kubernetes.is_some()),
    ];
    sources.into_iter().filter(|(_, set_up)| *set_up).map(|(source, _)| source.into()).collect()
}

impl Loader<'_> {
    pub fn issuers(&self, written: &schema::Authentication) -> Result<Vec<Issuer>, Problem> {
        let mut issuers: Vec<Issuer> = Vec::new();
        for issuer in &written.issuers {
            issuer.get_ref().check().map_err(|fix| self.at(issuer, fix))?;
            if issuers.iter().any(|other| other.clashes_with(issuer.get_ref())) {
                return Err(
                    self.at(issuer, "another issuer has this name, or this `url` and `audience`")
                );
            }
            issuers.push(issuer.get_ref().clone());
        }
        Ok(issuers)
    }

    pub fn authentication(
        &mut self,
        written: schema::Authentication,
        mut listener: Option<&mut Tls>,
    ) -> Result<Authentication, Problem> {
        let issuer_tls = self.client_tls(written.issuer_ca_file.as_ref())?;
        let proxy = written.front_proxy.as_ref();
        if let Some(proxy) = proxy.filter(|proxy| proxy.names.is_empty()) {
            return Err(self.at(&proxy.ca_file, "`names` is empty; list the proxy's common name"));
        }
        let mut trust = |file: &FileName| match listener.as_deref_mut() {
            Some(tls) => self.trust_clients(tls, file),
            None => Err(self.at(file, "client certificates need TLS; set `[gateway] tls`")),
        };
        Ok(Authentication {
            issuer_tls,
            users_authority: written.client_ca_file.as_ref().map(&mut trust).transpose()?,
            proxy_authority: proxy.map(|proxy| trust(&proxy.ca_file)).transpose()?,
            proxy_names: proxy.map(|proxy| proxy.names.clone()).unwrap_or_default(),
            service_account_audience: written.service_account_audience.unwrap_or("sandgate".into()),
        })
    }

    pub fn client_tls(&mut self, ca_file: Option<&FileName>) -> Result<ClientConfig, Problem> {
        let roots = match ca_file {
            Some(name) => tls::roots(&self.read(name)?).map_err(|error| self.at(name, error))?,
            None => tls::system_roots(),
        };
        tls::client(roots).map_err(|error| self.source.problem(0, error))
    }
}
