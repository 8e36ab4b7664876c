//! Previews' host names: `<port>-<sandbox's uid>.<preview_domain>`.
//!
//! No later sandbox gets the same uid, so none inherits an origin's cookies, storage or workers.

use http::{HeaderValue, Request, header::HOST, uri::Authority};
use uuid::Uuid;

use super::LINK;

#[derive(Clone)]
pub struct PreviewDomain {
    /// In lower case.
    pub name: String,
    /// Absent if browsers use the same port as the gateway's callers.
    pub port: Option<u16>,
    pub scheme: &'static str,
}

impl PreviewDomain {
    /// A link, less its scheme. A path can be added to it.
    pub fn link(&self, sandbox: Uuid, port: u16, token: &str, dialled: &HeaderValue) -> String {
        let dialled = || Authority::try_from(dialled.as_bytes()).ok()?.port_u16();
        let outside = self.port_in_url(self.port.or_else(dialled));
        format!("{}.{}{outside}{LINK}{token}", label(sandbox, port), self.name)
    }

    /// For any name under the domain, its origin, and the uid and port if it is a preview's.
    pub(super) fn recognise<B>(
        &self,
        request: &Request<B>,
    ) -> Option<(String, Option<(Uuid, u16)>)> {
        let in_header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let authority = request.uri().authority().cloned().or_else(in_header)?;
        let host = authority.host().to_ascii_lowercase();
        let name = host.strip_suffix('.').unwrap_or(&host);
        let start = name.strip_suffix(&self.name)?.strip_suffix('.')?;
        let opens =
            start.split_once('-').and_then(|(port, uid)| uid.parse().ok().zip(port.parse().ok()));
        let outside = self.port_in_url(authority.port_u16().or(self.port));
        // Each preview has one name.
        let opens = opens.filter(|(uid, port)| label(*uid, *port) == start && name == host);
        Some((format!("{}://{host}{outside}", self.scheme), opens))
    }

    fn port_in_url(&self, port: Option<u16>) -> String {
        match (self.scheme, port) {
            ("https", Some(443)) | ("http", Some(80)) | (_, None) => String::new(),
            (_, Some(port)) => format!(":{port}"),
        }
    }
}

fn label(sandbox: Uuid, port: u16) -> String {
    format!("{port}-{}", sandbox.simple())
}
