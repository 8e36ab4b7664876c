//! rustls configurations from PEM text.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};

/// The PEM parser's own errors quote the file, so they are left out.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("no readable certificate here; name a PEM file with `BEGIN CERTIFICATE`")]
    Certificate,
    #[error("no readable private key here; name an unencrypted PEM file with `BEGIN PRIVATE KEY`")]
    Key,
    #[error("this key does not go with the certificate ({0}); name a matching pair")]
    Pair(rustls::Error),
    #[error(transparent)]
    Provider(#[from] rustls::Error),
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or(TlsError::Certificate)
}

pub struct ClientCheck {
    /// Kept apart, because what a certificate proves depends on who signed it.
    pub authorities: Vec<RootCertStore>,
    pub required: bool,
}

/// What a certificate says. Whether to believe it is for the handshake to decide.
#[derive(Debug)]
pub struct Subject {
    pub common_name: String,
    pub organisations: Vec<String>,
    /// For a client, whether each of the listener's authorities signed it.
    pub signed_by: Vec<bool>,
    /// In seconds since 1970.
    pub expires: i64,
}

impl Subject {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let common_name = parsed
            .subject()
            .iter_common_name()
            .last()
            .and_then(|attribute| attribute.as_str().ok());
        Some(Self {
            common_name: common_name.unwrap_or_default().to_owned(),
            organisations: parsed
                .subject()
                .iter_organization()
                .filter_map(|attribute| Some(attribute.as_str().ok()?.to_owned()))
                .collect(),
            signed_by: Vec::new(),
            expires: parsed.validity().not_after.timestamp(),
        })
    }
}

pub struct Server {
    pub config: Arc<ServerConfig>,
    authorities: Vec<Arc<dyn ClientCertVerifier>>,
}

impl Server {
    /// `chain` is from a finished handshake, so the client has the key.
    pub fn client(&self, chain: &[CertificateDer]) -> Option<Subject> {
        let (own, rest) = chain.split_first()?;
        let signed = |by: &Arc<dyn ClientCertVerifier>| {
            by.verify_client_cert(own, rest, UnixTime::now()).is_ok()
        };
        Some(Subject {
            signed_by: self.authorities.iter().map(signed).collect(),
            ..Subject::of(own)?
        })
    }
}

pub fn certified(
    chain: Vec<CertificateDer<'static>>,
    key_pem: &str,
) -> Result<Arc<CertifiedKey>, TlsError> {
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).map_err(|_| TlsError::Key)?;
    CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(TlsError::Pair)
}

#[derive(Debug)]
pub struct Certificates {
    pub default: Arc<CertifiedKey>,
    /// A domain, and the certificate for the names under it.
    pub wildcard: Option<(String, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let parent = hello.server_name().and_then(|name| Some(name.split_once('.')?.1));
        let wildcard = self.wildcard.as_ref().filter(|(domain, _)| parent == Some(domain));
        Some(wildcard.map_or(&self.default, |(_, certificate)| certificate).clone())
    }
}

pub fn server(
    certificates: Certificates,
    clients: Option<ClientCheck>,
    protocols: &[&str],
) -> Result<Server, TlsError> {
    let builder = ServerConfig::builder_with_provider(provider());
    let verifier = |roots: RootCertStore, required| {
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let verifier = if required { verifier } else { verifier.allow_unauthenticated() };
        verifier.build().map_err(|_| TlsError::Certificate)
    };
    let each = clients.iter().flat_map(|clients| &clients.authorities);
    let authorities =
        each.clone().map(|roots| verifier(roots.clone(), true)).collect::<Result<_, _>>()?;
    let verifier = match &clients {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(clients) => verifier(
            each.flat_map(|authority| authority.roots.clone()).collect(),
            clients.required,
        )?,
    };
    let builder =
        builder.with_safe_default_protocol_versions()?.with_client_cert_verifier(verifier);
    let mut config = builder.with_cert_resolver(Arc::new(certificates));
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Server { config: Arc::new(config), authorities })
}

pub fn client(roots: RootCertStore) -> Result<ClientConfig, TlsError> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub fn roots(pem: &str) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate).map_err(|_| TlsError::Certificate)?;
    }
    Ok(roots)
}

/// Empty on a machine with no trust store, where plain HTTP to servers must still work.
pub fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
