//! Remembers verdicts on tokens for a short while. It holds identities, never memberships.

use dashmap::DashMap;
use jiff::{SignedDuration, Timestamp};
use sandgate_tenancy::KeyDigest;

use super::Identity;
use crate::gateway::error::ApiError;

/// So long can a deleted service account, or a withdrawn signing key, still be believed.
const LIFETIME: SignedDuration = SignedDuration::from_secs(10);
const CAPACITY: usize = 10_000;

pub type Verdict = Result<Identity, ApiError>;

#[derive(Default)]
pub struct Cache(DashMap<KeyDigest, (Verdict, Timestamp)>);

impl Cache {
    pub fn get(&self, token: &KeyDigest, now: Timestamp) -> Option<Verdict> {
        self.0.get(token).filter(|entry| now < entry.1).map(|entry| entry.0.clone())
    }

    pub fn insert(
        &self,
        token: KeyDigest,
        verdict: &Verdict,
        expires: Option<Timestamp>,
        now: Timestamp,
    ) {
        if self.0.len() >= CAPACITY {
            self.0.clear();
        }
        self.0.insert(
            token,
            (verdict.clone(), expires.unwrap_or(Timestamp::MAX).min(now + LIFETIME)),
        );
    }
}
