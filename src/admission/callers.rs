//! Tells the API server's calls from strangers'.
//!
//! An API server sends no credential to a webhook unless its flags say so. But the path that it calls
//! is in the registration, which tenants cannot read, so sandgate puts a token there. The API server
//! quotes that path when a call fails, so the token changes often and the earlier one soon stops working.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use aws_lc_rs::{constant_time, hmac};
use jiff::Timestamp;
use sandgate_webhook::Stage;
use secrecy::{ExposeSecret, SecretString};

use crate::{live::Live, net::Peer, state::State};

const PERIOD_SECONDS: i64 = 600;

/// How long some API servers may still have the earlier token, once one has sent a later one.
const OVERLAP: Duration = Duration::from_secs(60);

pub struct Callers {
    client_names: Vec<String>,
    /// Has the key of the tokens, if calls need one.
    state: Option<Arc<Live<State>>>,
    /// Each stage has a registration of its own.
    latest: Mutex<[Latest; 2]>,
}

pub enum Caller {
    ApiServer,
    /// Nothing is set up to tell.
    Anybody,
    Stranger,
}

impl Callers {
    pub fn new(client_names: Vec<String>, state: Option<Arc<Live<State>>>) -> Self {
        Self { client_names, state, latest: Mutex::default() }
    }

    /// `token` is what follows the stage in the path.
    pub fn identify(&self, peer: &Peer, stage: Stage, token: &str) -> Caller {
        let named = |name: &String| peer.client.as_ref().is_some_and(|it| it.common_name == *name);
        let is_current = |state: &Live<State>| {
            period_of(token, stage, &state.get().upstream_secret).is_some_and(|period| {
                let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
                // A leader whose clock was ahead must not lock out the one that comes after it.
                let by_the_clock = Timestamp::now().as_second() - OVERLAP.as_secs() as i64;
                latest[stage as usize].accepts(period, Instant::now())
                    || period >= by_the_clock / PERIOD_SECONDS
            })
        };
        match self.state.as_deref() {
            _ if !self.client_names.is_empty() && !self.client_names.iter().any(named) => {
                Caller::Stranger
            }
            Some(state) if !is_current(state) => Caller::Stranger,
            None if peer.client.is_none() => Caller::Anybody,
            _ => Caller::ApiServer,
        }
    }
}

/// It goes by the tokens that arrive and not by the clock, so that admission outlasts a leader which
/// cannot write a new one.
#[derive(Default)]
struct Latest {
    period: i64,
    /// The one before, and until when it is accepted.
    earlier: Option<(i64, Instant)>,
}

impl Latest {
    fn accepts(&mut self, period: i64, now: Instant) -> bool {
        if period > self.period {
            self.earlier = Some((self.period, now + OVERLAP));
            self.period = period;
        }
        period == self.period
            || self.earlier.is_some_and(|(least, end)| period >= least && now < end)
    }
}

/// The token to register in place of `stored`, unless that will do.
pub fn next_token(
    stored: &str,
    stage: Stage,
    key: &SecretString,
    now: Timestamp,
) -> Option<String> {
    let due = now.as_second() / PERIOD_SECONDS;
    let will_do = period_of(stored, stage, key).is_some_and(|it| (due..=due + 1).contains(&it));
    (!will_do).then(|| token(due, stage, key))
}

fn token(period: i64, stage: Stage, key: &SecretString) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose_secret().as_bytes());
    let tag = hmac::sign(&key, format!("sandgate/webhook-path/v1/{stage:?}/{period}").as_bytes());
    format!("{period}-{}", const_hex::encode(&tag.as_ref()[..16]))
}

fn period_of(presented: &str, stage: Stage, key: &SecretString) -> Option<i64> {
    let period = presented.split_once('-')?.0.parse().ok()?;
    let expected = token(period, stage, key);
    constant_time::verify_slices_are_equal(presented.as_bytes(), expected.as_bytes()).ok()?;
    Some(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_for_one_key_and_stage_and_is_replaced_when_due() {
        let (key, at) = ("key".into(), |second| Timestamp::from_second(second).unwrap());
        let first = next_token("", Stage::Mutate, &key, at(6000)).unwrap();
        assert_eq!(period_of(&first, Stage::Mutate, &key), Some(10));
        assert_eq!(period_of(&first, Stage::Validate, &key), None);
        assert_eq!(period_of(&first, Stage::Mutate, &"other".into()), None);
        assert_eq!(period_of(&first.replacen("10", "11", 1), Stage::Mutate, &key), None);
        let is_replaced = |second| next_token(&first, Stage::Mutate, &key, at(second)).is_some();
        assert_eq!([5000, 5999, 6599, 6600].map(is_replaced), [true, false, false, true]);
    }

    #[test]
    fn a_later_token_retires_the_earlier_one() {
        let (mut latest, start) = (Latest::default(), Instant::now());
        let mut accepts =
            |period, second| latest.accepts(period, start + Duration::from_secs(second));
        assert!(accepts(10, 0) && accepts(10, 9000) && accepts(11, 9001));
        assert!(accepts(10, 9060) && !accepts(9, 9060));
        assert!(!accepts(10, 9061) && accepts(11, 9061));
    }
}
