//! Derives the keys that the shared server knows tenants by.

use aws_lc_rs::hmac;
use sandgate_tenancy::TenantNamespace;
use secrecy::SecretString;

const MIN_BYTES: usize = 32;

#[derive(Clone)]
pub struct UpstreamSecret(hmac::Key);

#[derive(Debug, thiserror::Error)]
#[error("the secret is shorter than {MIN_BYTES} characters")]
pub struct TooShort;

impl UpstreamSecret {
    /// What an editor adds around the text does not count, so that replicas agree.
    pub fn new(text: &str) -> Result<Self, TooShort> {
        let secret = crate::util::text::secret(text).as_bytes();
        if secret.len() < MIN_BYTES {
            return Err(TooShort);
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret)))
    }

    /// A tenant that moves to another namespace gets another key, so a server with a stale file
    /// refuses it and cannot land it in the old one. Neither name can hold a `/`.
    pub fn key_for(&self, tenant: &TenantNamespace) -> SecretString {
        let message = format!("sandgate/upstream-key/v1/{}/{}", tenant.name, tenant.namespace);
        const_hex::encode(hmac::sign(&self.0, message.as_bytes())).into()
    }

    /// No server gets this one.
    pub fn sandbox_token_key(&self) -> hmac::Tag {
        hmac::sign(&self.0, b"sandgate/sandbox-token-key/v1")
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    fn key(secret: &str, name: &str, namespace: &str) -> String {
        let (name, namespace) = (name.parse().unwrap(), namespace.parse().unwrap());
        let tenant = TenantNamespace {
            shares_quota: false,
            name,
            namespace,
            project: None,
            own_server: None,
            policy: Default::default(),
            limits: Default::default(),
        };
        UpstreamSecret::new(secret).unwrap().key_for(&tenant).expose_secret().to_owned()
    }

    /// Replicas of different versions must agree. The value is from `openssl dgst -sha256 -hmac`.
    #[test]
    fn the_derivation_is_fixed() {
        let expected = "68fbeee07af43a51ef64b247c400ccc38887fa91e45ec23d033ed5cec27af1c1";
        assert_eq!(key(SECRET, "a", "ns-a"), expected);
        assert_eq!(key(&format!("\u{feff}{SECRET}\r\n"), "a", "ns-a"), expected);
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(UpstreamSecret::new(&format!("{}\n", &SECRET[1..])).is_err());
    }
}
