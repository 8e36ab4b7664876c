//! From a file of manifests to the requests that applying it would cause.

use std::{io, path::Path};

use anyhow::{Context, bail, ensure};
use sandgate_tenancy::Namespace;
use sandgate_webhook::{GROUP, Kind, Request};
use serde_json::Value;

use crate::util::{files, yaml};

/// What a manifest does not say about the request.
pub struct Writer<'a> {
    pub namespace: Option<&'a Namespace>,
    pub user: Option<&'a str>,
}

#[derive(Default)]
pub struct Found {
    pub requests: Vec<Request>,
    /// Objects that the webhook would not see.
    pub others: usize,
}

pub fn read(file: &Path, writer: &Writer) -> anyhow::Result<Found> {
    let stdin = file == Path::new("-");
    let text = if stdin { files::read_limited(io::stdin()) } else { files::read_text(file) }?;
    let mut found = Found::default();
    for (document, number) in yaml::documents(&text, 4 << 20)?.into_iter().zip(1..) {
        found.add(document, writer).with_context(|| format!("document {number}"))?;
    }
    ensure!(found.requests.len() + found.others > 0, "holds no object");
    Ok(found)
}

fn is_judged(kind: &str) -> bool {
    Kind::ALL.iter().any(|known| known.name().eq_ignore_ascii_case(kind))
}

impl Found {
    fn add(&mut self, mut object: Value, writer: &Writer) -> anyhow::Result<()> {
        let (Some(api_version), Some(kind)) =
            (object["apiVersion"].as_str(), object["kind"].as_str())
        else {
            bail!("is no Kubernetes object; it needs `apiVersion` and `kind`");
        };
        if kind == "AdmissionReview" {
            self.requests.push(Request::parse(object.to_string().as_bytes())?);
        } else if kind.ends_with("List") && object.get("items").is_some() {
            for item in serde_json::from_value::<Option<Vec<_>>>(object["items"].take())?
                .into_iter()
                .flatten()
            {
                self.add(item, writer)?;
            }
        } else if api_version.starts_with(GROUP)
            || (api_version.contains("opensandbox") && is_judged(kind))
            || kind == Kind::BatchSandbox.name()
        {
            let named = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
            let namespace = named.or(writer.namespace.map(Namespace::as_str));
            let namespace = namespace.context("names no namespace; pass `--namespace`")?.to_owned();
            self.requests.push(Request::create(
                object,
                &namespace,
                writer.user.unwrap_or_default(),
            ));
        } else {
            self.others += 1;
        }
        Ok(())
    }
}
