//! The keys that sandbox tokens are sealed with. They can change while the gateway runs.

use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use sandgate_tenancy::KeyDigest;
use secrecy::{ExposeSecret, SecretString};

use super::PREFIX;

const MIN_BYTES: usize = 32;
const MAX_KEYS: usize = 8;

/// How long the other replicas may take to get a new key. A kubelet needs a minute or more to update
/// a mounted Secret.
const SETTLE: Duration = Duration::from_secs(120);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("there must be 1 to {MAX_KEYS} token keys, each of at least {MIN_BYTES} characters")]
pub struct InvalidKeys;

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
    pub fn new(secrets: &[SecretString]) -> Result<Self, InvalidKeys> {
        Ok(Self(ArcSwap::from_pointee(derive(secrets, &[], Instant::now())?)))
    }

    pub fn replace(&self, secrets: &[SecretString]) -> Result<(), InvalidKeys> {
        self.0.store(derive(secrets, &self.0.load(), Instant::now() + SETTLE)?.into());
        Ok(())
    }

    /// With the newest key that has settled, or else the oldest. `None` only if the system has no
    /// random numbers.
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

/// A secret may be that of the derived keys too, so it is not used as it is.
fn derive(
    secrets: &[SecretString],
    known: &[Key],
    settled: Instant,
) -> Result<Vec<Key>, InvalidKeys> {
    let key = |secret: &SecretString| {
        let secret = crate::util::text::secret(secret.expose_secret()).as_bytes();
        let secret = Some(secret).filter(|secret| secret.len() >= MIN_BYTES)?;
        let bytes = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret),
            b"sandgate/sandbox-token-key/v1",
        );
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
    let keys: Option<Vec<_>> = secrets.iter().map(key).collect();
    keys.filter(|keys| (1..=MAX_KEYS).contains(&keys.len())).ok_or(InvalidKeys)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(digits: &str) -> Vec<SecretString> {
        digits.chars().map(|digit| digit.to_string().repeat(MIN_BYTES).into()).collect()
    }

    #[test]
    fn a_new_key_opens_at_once_and_seals_when_every_replica_has_it() {
        let [old, new, ours] =
            ["0", "1", "0"].map(|digits| TokenKeys::new(&secrets(digits)).unwrap());
        let opened_by = |now| {
            let sealed = ours.seal(b"text".into(), now).unwrap();
            [&old, &new, &ours].map(|keys| keys.open(&sealed).is_some_and(|text| text == b"text"))
        };
        ours.replace(&secrets("01")).unwrap();
        let later = Instant::now() + SETTLE;
        ours.replace(&secrets("01")).unwrap();
        assert!(ours.open(&new.seal(Vec::new(), later).unwrap()).is_some());
        assert_eq!(
            [Instant::now(), later].map(opened_by),
            [[true, false, true], [false, true, true]]
        );

        ours.replace(&secrets("1")).unwrap();
        assert_eq!(opened_by(Instant::now()), [false, true, true]);
        assert!(ours.open(&old.seal(Vec::new(), later).unwrap()).is_none());
    }

    #[test]
    fn bad_keys_leave_the_good_ones_in_use() {
        let keys = TokenKeys::new(&secrets("0")).unwrap();
        let sealed = keys.seal(Vec::new(), Instant::now()).unwrap();
        for bad in [secrets(""), secrets("123456789"), vec!["short".into()]] {
            assert_eq!(keys.replace(&bad), Err(InvalidKeys));
        }
        assert!(keys.open(&sealed).is_some());
    }
}
