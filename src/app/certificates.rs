//! Keeps a listener's certificate current, whether it comes from files or is sandgate's own.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{task::block_in_place, time::sleep};
use tracing::{error, info};

use crate::{
    config::Tls,
    controller::state_secret::State,
    metrics::METRICS,
    net::tls::{self, ClientCheck, Subject},
    util::{files::read_text, watched::Watched},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(PartialEq)]
struct Pems {
    /// These two are a certificate and its key.
    default: (String, String),
    wildcard: Option<(String, String)>,
    client_cas: Vec<String>,
}

/// A change that does not load leaves the last good certificate in use: two files are never
/// replaced at the same instant.
pub fn follow(
    listener: &'static str,
    tls: Tls,
    state: Option<Arc<Watched<State>>>,
) -> anyhow::Result<Arc<Watched<tls::Server>>> {
    let mut seen = read(&tls, state.as_deref())?;
    let config = Watched::new(build(listener, &tls, &seen)?);
    let watched = config.clone();
    crate::util::supervisor::spawn("reloading certificates", async move {
        let mut failures = 0;
        loop {
            sleep(POLL).await;
            let reloaded = block_in_place(|| read(&tls, state.as_deref())).and_then(|pems| {
                if pems != seen {
                    watched.set(build(listener, &tls, &pems)?);
                    info!("the {listener} has a new certificate");
                    seen = pems;
                }
                Ok(())
            });
            failures = if reloaded.is_ok() { 0 } else { failures + 1_u64 };
            if let (Err(error), 4) = (reloaded, failures) {
                error!("the {listener} keeps its last good certificate: {error:#}");
            }
        }
    });
    Ok(config)
}

fn read(tls: &Tls, state: Option<&Watched<State>>) -> anyhow::Result<Pems> {
    let text =
        |path: &std::path::PathBuf| read_text(path).with_context(|| path.display().to_string());
    let pair = |(certificate, key): &(_, _)| anyhow::Ok((text(certificate)?, text(key)?));
    let default = match &tls.files {
        Some(files) => pair(files)?,
        None => {
            let managed = state.and_then(|state| state.get().certificates.clone());
            let serving = managed.context("there is no managed certificate")?.serving;
            (serving.certificate, serving.key)
        }
    };
    let client_cas = tls.client_cas.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    let wildcard = tls.wildcard.as_ref().map(|(_, files)| pair(files)).transpose()?;
    Ok(Pems { default, wildcard, client_cas })
}

fn build(listener: &'static str, tls: &Tls, pems: &Pems) -> anyhow::Result<tls::Server> {
    let certified = |(certificate, key): &(String, String)| {
        tls::certified(tls::certificates(certificate)?, key)
    };
    let (default, wildcard) =
        (certified(&pems.default)?, pems.wildcard.as_ref().map(certified).transpose()?);
    let chains = wildcard.iter().chain([&default]).flat_map(|certified| &certified.cert);
    let expires = chains.filter_map(Subject::of).map(|subject| subject.expires).min();
    let authorities =
        pems.client_cas.iter().map(|pem| tls::roots(pem)).collect::<Result<Vec<_>, _>>()?;
    let clients = (!authorities.is_empty())
        .then_some(ClientCheck { authorities, required: tls.client_required });
    let protocols: &[_] = if tls.offers_http2 { &["h2", "http/1.1"] } else { &["http/1.1"] };
    let wildcard = tls.wildcard.as_ref().map(|(domain, _)| domain.clone()).zip(wildcard);
    let config = tls::server(tls::Certificates { default, wildcard }, clients, protocols)?;
    METRICS.certificate_expiry.get_or_create(&[("listener", listener)]).set(expires.unwrap_or(0));
    Ok(config)
}
