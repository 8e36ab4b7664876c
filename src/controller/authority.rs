//! sandgate's own CA and serving certificate, and the steps of their rotation.
//!
//! A new CA joins the bundle first, and signs only once that bundle has been trusted for a while.
//! The old one leaves it long after. So whichever certificate a replica has, it is trusted.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::config::CertificatePlan;

/// For clocks that are behind ours.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

/// The old CA stays for this many settling times, for replicas that were cut off.
const LINGER: u32 = 10;

/// Stored as JSON in the state Secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificates {
    pub serving: Pair,
    names: Vec<String>,
    authority: Pair,
    next: Option<Pair>,
    /// The CA before, and when it was replaced.
    previous: Option<(String, Timestamp)>,
    /// The last request for a rotation that was acted on.
    request: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    issued: Timestamp,
    expires: Timestamp,
}

impl Certificates {
    pub fn new(plan: &CertificatePlan, request: &str, now: Timestamp) -> anyhow::Result<Self> {
        let authority = Pair::issue(None, plan, now)?;
        let serving = Pair::issue(Some(&authority), plan, now)?;
        Ok(Self {
            serving,
            names: plan.names.clone(),
            authority,
            next: None,
            previous: None,
            request: request.into(),
        })
    }

    pub fn bundle(&self) -> String {
        let next = self.next.as_ref().map(|next| &next.certificate);
        let previous = self.previous.as_ref().map(|(certificate, _)| certificate);
        [Some(&self.authority.certificate), next, previous].into_iter().flatten().cloned().collect()
    }

    /// Takes the step that is due, if any. `trusted_for` is how long the API server has had the
    /// present bundle.
    pub fn advance(
        &mut self,
        plan: &CertificatePlan,
        request: &str,
        trusted_for: Option<Duration>,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let settled =
            trusted_for.is_some_and(|time| time >= plan.settle) || now >= self.authority.expires;
        let requested = !request.is_empty() && request != self.request;
        let lingered = |(_, since): &mut (String, Timestamp)| now >= *since + plan.settle * LINGER;
        if let Some(next) = self.next.take_if(|_| settled) {
            let old = std::mem::replace(&mut self.authority, next);
            self.previous = Some((old.certificate, now));
            self.serving = Pair::issue(Some(&self.authority), plan, now)?;
        } else if self.next.is_none() && (requested || self.authority.is_due(now)) {
            self.next = Some(Pair::issue(None, plan, now)?);
            request.clone_into(&mut self.request);
        } else if self.serving.is_due(now) || self.names != plan.names {
            self.serving = Pair::issue(Some(&self.authority), plan, now)?;
            self.names.clone_from(&plan.names);
        } else {
            self.previous.take_if(lingered);
        }
        Ok(())
    }
}

impl Pair {
    /// With no `signer`, a CA.
    fn issue(
        signer: Option<&Self>,
        plan: &CertificatePlan,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let expires = now + if signer.is_some() { plan.lifetime } else { plan.authority_lifetime };
        let mut params = CertificateParams::new(signer.map_or(&[][..], |_| &plan.names))?;
        params.not_before = OffsetDateTime::from_unix_timestamp((now - BACKDATE).as_second())?;
        params.not_after = OffsetDateTime::from_unix_timestamp(expires.as_second())?;
        let certificate = match signer {
            None => {
                params.distinguished_name.push(DnType::CommonName, format!("sandgate CA {now}"));
                params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
                params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
                params.self_signed(&key)?
            }
            Some(signer) => {
                params.distinguished_name.push(DnType::CommonName, "sandgate");
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                params.use_authority_key_identifier_extension = true;
                let issuer =
                    Issuer::from_ca_cert_pem(&signer.certificate, KeyPair::from_pem(&signer.key)?)?;
                params.signed_by(&key, &issuer)?
            }
        };
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem(), issued: now, expires })
    }

    /// After two thirds of its life.
    fn is_due(&self, now: Timestamp) -> bool {
        now.duration_since(self.issued) * 3 >= self.expires.duration_since(self.issued) * 2
    }
}

#[cfg(test)]
mod tests {
    use rustls::{
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;
    use crate::net::tls;

    const DAY: Duration = Duration::from_secs(86_400);

    fn trusts(bundle: &str, certificates: &Certificates, now: Timestamp) -> bool {
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let verifier = WebPkiServerVerifier::builder_with_provider(
            tls::roots(bundle).unwrap().into(),
            provider,
        );
        let leaf = &tls::certificates(&certificates.serving.certificate).unwrap()[0];
        let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        let name = "sandgate.example".try_into().unwrap();
        verifier.build().unwrap().verify_server_cert(leaf, &[], &name, &[], now).is_ok()
    }

    /// The bundle is written only every fifth day, and one replica lags three days behind.
    #[test]
    fn every_replica_is_trusted_on_every_day_though_the_bundle_is_late() {
        let names = vec!["sandgate.example".into()];
        let plan = CertificatePlan {
            names,
            lifetime: DAY * 15,
            authority_lifetime: DAY * 60,
            settle: DAY,
        };
        let mut now: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
        let mut history = vec![Certificates::new(&plan, "", now).unwrap(); 3];
        let (mut written, mut since) = (history[0].bundle(), now);
        for day in 0..200 {
            now += DAY;
            let mut current = history[history.len() - 1].clone();
            if day % 5 == 0 && written != current.bundle() {
                (written, since) = (current.bundle(), now);
            }
            let trusted =
                (written == current.bundle()).then(|| now.duration_since(since).unsigned_abs());
            current.advance(&plan, "", trusted, now).unwrap();
            history.push(current);
            assert!(
                history.iter().rev().take(4).all(|authority| trusts(&written, authority, now)),
                "day {day}"
            );
        }
        history.dedup_by(|one, other| one.authority == other.authority);
        assert_eq!(history.len(), 5);
        assert!(!written.contains(&history[2].authority.certificate));
    }
}
