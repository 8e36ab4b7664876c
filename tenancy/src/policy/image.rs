//! Where an image comes from, read as container runtimes read it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::is_token;

const DOCKER_HUB: &str = "docker.io";

/// `host[:port]/path`, with Docker Hub's short forms spelled out and no tag or digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ImageName(String);

impl ImageName {
    pub fn of(reference: &str) -> Option<Self> {
        let (name, digest) = reference.split_once('@').unwrap_or((reference, ""));
        let (host, rest) = match name.split_once('/') {
            Some((first, rest)) if is_host(first) => (host(first)?, rest),
            _ => (DOCKER_HUB.into(), name),
        };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, ""));
        let plain = |part: &str| part.is_empty() || is_token(part.as_bytes(), b"-_.:+");
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        (is_path(path) && plain(tag) && plain(digest))
            .then(|| Self(format!("{host}/{library}{path}")))
    }

    /// An entry of `registries`. It must start with a host, or `acme` would mean Docker Hub.
    fn prefix(entry: &str) -> Option<Self> {
        let entry = entry.strip_suffix('/').unwrap_or(entry);
        let (first, path) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
        let valid = is_host(first) && path.strip_prefix('/').is_none_or(is_path);
        Some(Self(host(first).filter(|_| valid)? + path))
    }

    fn is_under(&self, prefix: &Self) -> bool {
        self.0.strip_prefix(&prefix.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

fn is_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
}

fn host(text: &str) -> Option<String> {
    let port = text.rsplit_once(':').filter(|_| !text.ends_with(']'));
    let valid = is_token(text.as_bytes(), b"-.:[]")
        && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    valid.then(|| match text.to_ascii_lowercase() {
        host if host == "index.docker.io" => DOCKER_HUB.into(),
        host => host,
    })
}

fn is_path(path: &str) -> bool {
    let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    path.split('/').all(|part| {
        part.starts_with(letter)
            && part.ends_with(letter)
            && part.chars().all(|c| letter(c) || "-_.".contains(c))
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub enum Registries {
    Any,
    Only(Vec<ImageName>),
}

impl Registries {
    pub fn narrowed(&self, own: &Self) -> Self {
        match (self, own) {
            (Self::Only(parent), Self::Only(own)) => {
                Self::Only(super::narrow::overlap(parent, own, |wide, narrow| {
                    narrow.is_under(wide)
                }))
            }
            (Self::Any, other) | (other, Self::Any) => other.clone(),
        }
    }

    /// With a list, a reference that cannot be parsed is not on it.
    pub fn allow(&self, reference: &str) -> bool {
        let Self::Only(prefixes) = self else { return true };
        ImageName::of(reference)
            .is_some_and(|name| prefixes.iter().any(|prefix| name.is_under(prefix)))
    }
}

impl TryFrom<Vec<String>> for Registries {
    type Error = &'static str;

    fn try_from(entries: Vec<String>) -> Result<Self, Self::Error> {
        if entries == ["*"] {
            return Ok(Self::Any);
        }
        let prefixes = entries.iter().map(|entry| ImageName::prefix(entry));
        prefixes.collect::<Option<_>>().map(Self::Only).ok_or("not a registry")
    }
}

impl fmt::Display for Registries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str(r#"["*"]"#),
            Self::Only(prefixes) => {
                f.debug_list().entries(prefixes.iter().map(|prefix| &prefix.0)).finish()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registries(entries: &[&str]) -> Result<Registries, &'static str> {
        entries.iter().map(ToString::to_string).collect::<Vec<_>>().try_into()
    }

    #[test]
    fn references_are_compared_by_host_and_whole_path_segments() {
        let list = registries(&["docker.io/library", "GHCR.io/acme/", "localhost:5000"]).unwrap();
        for allowed in [
            "python",
            "python:3.11",
            "index.docker.io/python@sha256:0a",
            "library/python:3@sha256:0a",
            "ghcr.io/acme",
            "Ghcr.IO/acme/tools/x:1",
            "localhost:5000/x",
        ] {
            assert!(list.allow(allowed), "{allowed}");
        }
        for denied in [
            "",
            "acme/python",
            "ghcr.io/acme-evil/x",
            "ghcr.io.example.com/acme/x",
            "ghcr.io:8443/acme/x",
            "example.com/ghcr.io/acme/x",
            "ghcr.io/acme/../other/x",
            "ghcr.io/acme/x:1/../../other",
            "ghcr.io/acme@example.com/x",
            "localhost/x",
            "localhost:50001/x",
            "Library/python",
            " python",
        ] {
            assert!(!list.allow(denied), "{denied}");
        }
    }

    #[test]
    fn an_entry_names_a_host() {
        for entry in
            ["acme", "acme/x", "https://ghcr.io", "ghcr.io/*", "*.io", "a.io/x:1", "a.io:x"]
        {
            assert!(registries(&[entry]).is_err(), "{entry}");
        }
    }
}
