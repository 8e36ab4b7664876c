//! The address of an OpenSandbox server.

use std::{fmt, str::FromStr};

use http::{
    Uri,
    uri::{Authority, Scheme},
};
use serde::{Deserialize, Deserializer, de};

/// Scheme, host and port, normalised so that two spellings of one address compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    scheme: Scheme,
    authority: Authority,
}

/// Leaves the rejected text out: a URL can hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the URL must be `http://host[:port]` or `https://host[:port]`, with no user, path or query"
)]
pub struct InvalidOrigin;

impl Origin {
    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        let usual = if self.scheme == Scheme::HTTPS { 443 } else { 80 };
        (self.authority.host().trim_matches(['[', ']']), self.authority.port_u16().unwrap_or(usual))
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }
}

impl FromStr for Origin {
    type Err = InvalidOrigin;

    fn from_str(text: &str) -> Result<Self, InvalidOrigin> {
        let uri: Uri = text.to_ascii_lowercase().parse().map_err(|_| InvalidOrigin)?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some("http") => (Scheme::HTTP, 80),
            Some("https") => (Scheme::HTTPS, 443),
            _ => return Err(InvalidOrigin),
        };
        let (Some(authority), Some(host)) = (uri.authority(), uri.host()) else {
            return Err(InvalidOrigin);
        };
        let port_is_readable = uri.port().is_some() || authority.as_str() == host;
        let bare = uri.path() == "/" && uri.query().is_none() && !text.contains(['@', '#']);
        if host.is_empty() || !port_is_readable || !bare {
            return Err(InvalidOrigin);
        }
        let authority = match uri.port_u16() {
            Some(port) if port != default_port => format!("{host}:{port}").parse(),
            _ => host.parse(),
        };
        Ok(Self { scheme, authority: authority.map_err(|_| InvalidOrigin)? })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}

impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_equal() {
        let origin = |text: &str| text.parse::<Origin>().unwrap();
        assert_eq!(origin("HTTP://Server:80/"), origin("http://server"));
        assert_ne!(origin("https://server:80"), origin("http://server"));
        assert_eq!(origin("https://[::1]:8443").to_string(), "https://[::1]:8443");
    }

    #[test]
    fn anything_beyond_an_origin_is_refused() {
        for bad in [
            "server:8080",
            "ftp://s",
            "http://u:p@s",
            "http://s/v1",
            "http://s?x",
            "http://s#x",
            "http://s:99999",
            "http://s:port",
            "http://:80",
            "",
        ] {
            assert_eq!(bad.parse::<Origin>(), Err(InvalidOrigin), "{bad}");
        }
    }
}
