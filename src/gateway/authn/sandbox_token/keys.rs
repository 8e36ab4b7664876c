//! The keys that sandbox tokens are sealed with. They can change while the gateway runs.

use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use sandgate_tenancy::KeyDigest;
use secrecy::{ExposeSecret, SecretString};

use super::PREFIX;
use crate::directory::UpstreamSecret;

/// Each is tried on a wrong token.
const MAX_KEYS: usize = 8;

/// How long the other replicas may take to get a new key. A kubelet needs a minute or more to update
/// a mounted Secret.
const SETTLE: Duration = Duration::from_secs(120);

/// Oldest first. Any of them opens a token.
pub struct TokenKeys(ArcSwap<Vec<Key>>);

struct Key {
    digest: KeyDigest,
    /// With GCM-SIV, no number of tokens that a tenant asks for makes a repeated nonce harmful.
    cipher: RandomizedNonceKey,
    /// From when on every replica has it.
    settled: Instant,
}

impl TokenKeys {
    pub fn new(secrets: &[SecretString]) -> Self {
        Self(ArcSwap::from_pointee(derive(secrets, &[], Instant::now())))
    }

    /// Returns how many are in use: the last eight that are long enough. A bad one must not keep a
    /// key in use that was removed because it has leaked.
    pub fn replace(&self, secrets: &[SecretString]) -> usize {
        self.0.store(derive(secrets, &self.0.load(), Instant::now() + SETTLE).into());
        self.count()
    }

    pub fn count(&self) -> usize {
        self.0.load().len()
    }

    /// With the newest key that has settled, or else the oldest. `None` if there is no key.
    pub(super) fn seal(&self, mut text: Vec<u8>, now: Instant) -> Option<Vec<u8>> {
        let keys = self.0.load();
        let key = keys.iter().rfind(|key| key.settled <= now).or(keys.first())?;
        let nonce = key.cipher.seal_in_place_append_tag(Aad::from(PREFIX), &mut text).ok()?;
        Some([&nonce.as_ref()[..], &text].concat())
    }

    pub(super) fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_LEN>()?;
        self.0.load().iter().rev().find_map(|key| {
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
            let length = key.cipher.open_in_place(nonce, Aad::from(PREFIX), &mut text).ok()?.len();
            text.truncate(length);
            Some(text)
        })
    }
}

fn derive(secrets: &[SecretString], known: &[Key], settled: Instant) -> Vec<Key> {
    let key = |secret: &SecretString| {
        let bytes = UpstreamSecret::new(secret.expose_secret()).ok()?.sandbox_token_key();
        let digest = KeyDigest::of(bytes.as_ref());
        Some(Key {
            digest,
            cipher: RandomizedNonceKey::new(&AES_256_GCM_SIV, bytes.as_ref()).ok()?,
            settled: known
                .iter()
                .find(|key| key.digest == digest)
                .map_or(settled, |key| key.settled),
        })
    };
    let mut keys: Vec<_> = secrets.iter().filter_map(key).collect();
    keys.split_off(keys.len().saturating_sub(MAX_KEYS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(digits: &str) -> Vec<SecretString> {
        digits.chars().map(|digit| digit.to_string().repeat(32).into()).collect()
    }

    #[test]
    fn a_new_key_opens_at_once_and_seals_when_every_replica_has_it() {
        let [old, new, ours] = ["0", "1", "0"].map(|digits| TokenKeys::new(&secrets(digits)));
        let opened_by = |now| {
            let sealed = ours.seal(b"text".into(), now).unwrap();
            [&old, &new, &ours].map(|keys| keys.open(&sealed).is_some_and(|text| text == b"text"))
        };
        ours.replace(&secrets("01"));
        let later = Instant::now() + SETTLE;
        ours.replace(&secrets("01"));
        assert!(ours.open(&new.seal(Vec::new(), later).unwrap()).is_some());
        assert_eq!(
            [Instant::now(), later].map(opened_by),
            [[true, false, true], [false, true, true]]
        );

        ours.replace(&secrets("1"));
        assert_eq!(opened_by(Instant::now()), [false, true, true]);
        assert!(ours.open(&old.seal(Vec::new(), later).unwrap()).is_none());
    }

    #[test]
    fn a_bad_key_is_left_out_and_keeps_no_removed_one_in_use() {
        let keys = TokenKeys::new(&secrets("0"));
        let sealed = keys.seal(Vec::new(), Instant::now()).unwrap();
        for (changed, count) in [(secrets("0123456789"), 8), (vec!["short".into()], 0)] {
            assert_eq!((keys.replace(&changed), keys.open(&sealed)), (count, None));
        }
    }
}
