//! Tells the API server's calls from unauthenticated clients'.
//!
//! An API server sends no credential to a webhook unless its flags say so. But the path that it calls
//! is in the registration, which tenants cannot read, so sandgate puts a token there. The API server
//! quotes that path when a call fails, so the token changes often and the earlier one soon stops working.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use sandgate_webhook::Stage;

use crate::{
    controller::{
        path_token::{PERIOD_SECONDS, period_of},
        state_secret::State,
    },
    net::Peer,
    util::watched::Watched,
};

/// How long some API servers may still have the earlier token, once one has sent a later one.
const OVERLAP: Duration = Duration::from_secs(60);

pub struct Callers {
    client_names: Vec<String>,
    /// Has the key of the tokens, if calls need one.
    state: Option<Arc<Watched<State>>>,
    /// Each stage has a registration of its own.
    latest: Mutex<[Latest; 2]>,
}

pub enum Caller {
    ApiServer,
    /// Nothing is set up to tell.
    Anybody,
    Unauthenticated,
}

impl Callers {
    pub fn new(client_names: Vec<String>, state: Option<Arc<Watched<State>>>) -> Self {
        Self { client_names, state, latest: Mutex::default() }
    }

    /// `token` is what follows the stage in the path.
    pub fn identify(&self, peer: &Peer, stage: Stage, token: &str) -> Caller {
        let named =
            |name: &String| peer.client.as_ref().is_some_and(|client| client.common_name == *name);
        let is_current = |state: &Watched<State>| {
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
                Caller::Unauthenticated
            }
            Some(state) if !is_current(state) => Caller::Unauthenticated,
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

#[cfg(test)]
mod tests {
    use super::*;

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
