//! `[gateway]` and `[webhook]`.

use std::path::PathBuf;

use ipnet::IpNet;
use toml::Spanned;

use super::{
    Loader, MAKE_ONE,
    schema::{self, Address, Endpoints, FileName, SandboxTraffic},
};
use crate::{
    app::token_keys,
    config::{Gateway, Timeouts, Tls, Webhook},
    gateway::TokenKeys,
    net::{addresses::private_ranges, tls},
};
use sandgate_tenancy::Problem;

const NEEDS_DIRECT: &str = r#"this needs `sandbox_traffic = "direct"`, and derived keys"#;

impl Loader<'_> {
    pub fn gateway(
        &mut self,
        gateway: schema::Gateway,
        upstream: Option<schema::Upstream>,
        authentication: schema::Authentication,
        has_webhook: bool,
    ) -> Result<Gateway, Problem> {
        let listen = self.address(&gateway.listen)?;
        let secure = gateway.tls.is_some() || gateway.managed_tls;
        if !secure && !gateway.behind_tls_proxy && !listen.ip().is_loopback() {
            let message = "keys would cross the network in the clear; set `tls`, or set \
                           `behind_tls_proxy = true` if a proxy in front provides TLS";
            return Err(self.at(&gateway.listen, message));
        }
        if let Some(files) = gateway.tls.as_ref().filter(|_| gateway.managed_tls) {
            return Err(self.at(&files.cert_file, "`managed_tls` is set too; remove one of them"));
        }
        if let Some(requested) = gateway
            .kubernetes_api
            .as_ref()
            .filter(|enabled| *enabled.get_ref() && !self.has_cluster)
        {
            return Err(self.at(requested, "there is no cluster to serve; add `[kubernetes]`"));
        }
        let mut tls =
            secure.then(|| self.tls(gateway.tls.as_ref(), &gateway.listen)).transpose()?;
        let pod_cidrs = self.pod_cidrs(&gateway)?;
        let authentication = self.authentication(authentication, tls.as_mut())?;
        let upstream = self.upstream(upstream.unwrap_or_default())?;
        let can_serve_endpoints = pod_cidrs.is_some() && upstream.publish.is_some();
        let has_tokens = self.has_cluster && upstream.publish.is_some();
        Ok(Gateway {
            token_key_file: gateway
                .token_key_file
                .as_ref()
                .map(|name| self.token_key_file(name, has_tokens))
                .transpose()?,
            preview_domain: self.preview_domain(&gateway, can_serve_endpoints, tls.as_mut())?,
            serves_endpoints: self.serves_endpoints(&gateway, can_serve_endpoints)?,
            pod_cidrs,
            authentication,
            // With no webhook, it would let a tenant write any pod.
            kubernetes_api: gateway
                .kubernetes_api
                .map_or(self.has_cluster && has_webhook, Spanned::into_inner),
            listen,
            tls,
            behind_tls_proxy: gateway.behind_tls_proxy,
            max_connections: gateway.max_connections.map_or(30_000, u32::from),
            max_connections_per_address: gateway.max_connections_per_address.map(u32::from),
            max_body_bytes: gateway.max_body_bytes.map_or(1 << 20, usize::from),
            timeouts: Timeouts {
                head: gateway.header_timeout_seconds.0,
                stall: gateway.client_timeout_seconds.0,
            },
            upstream,
        })
    }

    fn serves_endpoints(&self, gateway: &schema::Gateway, can: bool) -> Result<bool, Problem> {
        match &gateway.endpoints {
            Some(choice) if *choice.get_ref() == Endpoints::Server => Ok(false),
            Some(choice) if !can => Err(self.at(choice, NEEDS_DIRECT)),
            _ => Ok(can),
        }
    }

    fn token_key_file(&mut self, name: &FileName, has_tokens: bool) -> Result<PathBuf, Problem> {
        if !has_tokens {
            return Err(self.at(name, "sandbox tokens need `[kubernetes]` and derived keys"));
        }
        let secrets = token_keys::lines(&self.secret(name)?);
        if secrets.is_empty() || TokenKeys::new(&secrets).count() < secrets.len() {
            return Err(self.at(name, format!("{}; {MAKE_ONE}", token_keys::RULE)));
        }
        Ok(self.resolve(name))
    }

    fn preview_domain(
        &mut self,
        gateway: &schema::Gateway,
        can: bool,
        tls: Option<&mut Tls>,
    ) -> Result<Option<(String, Option<u16>)>, Problem> {
        if let Some(domain) = gateway.preview_domain.as_ref().filter(|_| !can) {
            return Err(self.at(domain, NEEDS_DIRECT));
        }
        let domain = gateway.preview_domain.clone().map(Spanned::into_inner);
        if let Some(files) = &gateway.preview_tls {
            let fix = "this needs `preview_domain`, and `tls` or `managed_tls`";
            let (domain, tls) =
                domain.as_ref().zip(tls).ok_or_else(|| self.at(&files.cert_file, fix))?;
            tls.wildcard = Some((domain.0.clone(), self.pair(files)?));
        }
        Ok(domain.map(|domain| (domain.0, domain.1)))
    }

    fn pod_cidrs(&self, gateway: &schema::Gateway) -> Result<Option<Vec<IpNet>>, Problem> {
        let direct = gateway
            .sandbox_traffic
            .as_ref()
            .filter(|traffic| *traffic.get_ref() == SandboxTraffic::Direct);
        match (direct, &gateway.pod_cidrs) {
            (None, None) => Ok(None),
            (None, Some(ranges)) => Err(self
                .at(ranges, r#"only direct traffic uses this; set `sandbox_traffic = "direct"`"#)),
            (Some(requested), _) if !self.has_cluster => {
                Err(self.at(requested, "there is no cluster to find pods in; add `[kubernetes]`"))
            }
            (_, Some(ranges)) if ranges.get_ref().is_empty() => {
                Err(self.at(ranges, "no pod could be reached; list a range, or remove this"))
            }
            (_, Some(ranges)) => Ok(Some(ranges.get_ref().iter().map(|range| range.0).collect())),
            (_, None) => Ok(Some(private_ranges())),
        }
    }

    pub fn webhook(&mut self, webhook: schema::Webhook) -> Result<Webhook, Problem> {
        let mut tls = self.tls(webhook.tls.as_ref(), &webhook.listen)?;
        match (&webhook.client_ca_file, &webhook.client_names) {
            (Some(name), _) => drop(self.trust_clients(&mut tls, name)?),
            (None, Some(names)) => return Err(self.at(names, "set `client_ca_file` too")),
            (None, None) => {}
        }
        tls.client_required = true;
        // An API server picks it only for a webhook on its own host, where it is the slower one.
        tls.offers_http2 = false;
        let client_names = webhook.client_names.map(Spanned::into_inner).unwrap_or_default();
        let secret_path = webhook.secret_path.filter(|enabled| *enabled.get_ref());
        if let Some(requested) = secret_path.as_ref().filter(|_| !self.has_state) {
            return Err(
                self.at(requested, "its key needs a place; set `[kubernetes] state_secret`")
            );
        }
        let (listen, secret_path) = (self.address(&webhook.listen)?, secret_path.is_some());
        Ok(Webhook { listen, tls, client_names, secret_path })
    }

    fn tls(
        &mut self,
        files: Option<&schema::Tls>,
        listen: &Spanned<Address>,
    ) -> Result<Tls, Problem> {
        if files.is_none() && !(self.has_state && self.has_names) {
            let fix = "there is no certificate; set `tls`, or set `[kubernetes] state_secret` and \
                       `[certificates] names` for sandgate to make one";
            return Err(self.at(listen, fix));
        }
        let files = files.map(|files| self.pair(files)).transpose()?;
        Ok(Tls {
            files,
            wildcard: None,
            client_cas: Vec::new(),
            client_required: false,
            offers_http2: true,
        })
    }

    /// Checks the files now, where a mistake can be given a line. They are read again later.
    fn pair(
        &mut self,
        schema::Tls { cert_file, key_file }: &schema::Tls,
    ) -> Result<(PathBuf, PathBuf), Problem> {
        let chain =
            tls::certificates(&self.read(cert_file)?).map_err(|error| self.at(cert_file, error))?;
        tls::certified(chain, &self.read(key_file)?).map_err(|error| self.at(key_file, error))?;
        Ok((self.resolve(cert_file), self.resolve(key_file)))
    }

    /// Returns the authority's position.
    pub fn trust_clients(&mut self, tls: &mut Tls, ca_file: &FileName) -> Result<usize, Problem> {
        tls::roots(&self.read(ca_file)?).map_err(|error| self.at(ca_file, error))?;
        tls.client_cas.push(self.resolve(ca_file));
        Ok(tls.client_cas.len() - 1)
    }
}
