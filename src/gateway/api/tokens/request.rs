//! What a caller asks of a token or a preview.

use std::num::NonZeroU16;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::gateway::{api::policy, error::ApiError};

const DEFAULT_SECONDS: i64 = 60 * 60;
const MAX_SECONDS: i64 = 7 * 24 * 60 * 60;
const MAX_PORTS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Terms {
    /// Absent for all.
    pub ports: Option<Vec<u16>>,
    pub expires: Timestamp,
}

/// An unknown field is refused: a misspelled `ports` would open them all.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NewToken {
    ttl_seconds: Option<i64>,
    ports: Option<Vec<NonZeroU16>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NewPreview {
    ttl_seconds: Option<i64>,
    port: NonZeroU16,
}

impl Terms {
    pub fn of_token(body: &[u8], now: Timestamp) -> Result<Self, ApiError> {
        let invalid = ApiError::Malformed(
            r#"Send a body like {"ttlSeconds": 600, "ports": [44772]}. Both are optional, and `ports` takes 1 to 64 ports."#,
        );
        let new = if body.is_empty() { Ok(NewToken::default()) } else { policy::parse(body) };
        let fits = |new: &NewToken| {
            new.ports.as_ref().is_none_or(|ports| (1..=MAX_PORTS).contains(&ports.len()))
        };
        let NewToken { ttl_seconds, ports } = new.ok().filter(fits).ok_or(invalid)?;
        let ports = ports.map(|ports| ports.into_iter().map(u16::from).collect());
        Ok(Self { ports, expires: end(ttl_seconds, now)? })
    }

    pub fn of_preview(body: &[u8], now: Timestamp) -> Result<(u16, Self), ApiError> {
        let NewPreview { ttl_seconds, port } = policy::parse(body).map_err(|_| {
            ApiError::Malformed(
                r#"Send a body like {"port": 8080, "ttlSeconds": 600}. `ttlSeconds` is optional."#,
            )
        })?;
        Ok((port.get(), Self { ports: Some(vec![port.get()]), expires: end(ttl_seconds, now)? }))
    }

    /// `expires` is in seconds since 1970.
    pub fn of_signed_endpoint(port: u16, expires: &str, now: Timestamp) -> Result<Self, ApiError> {
        let seconds = expires.parse().map_or(0, |at: i64| at.saturating_sub(now.as_second()));
        let expires = end(Some(seconds), now).map_err(|_| {
            ApiError::Malformed("`expires` must be a Unix time in seconds, within the next 7 days.")
        })?;
        let expires = Timestamp::from_second(expires.as_second()).unwrap_or(now);
        Ok(Self { ports: Some(vec![port]), expires })
    }
}

fn end(seconds: Option<i64>, now: Timestamp) -> Result<Timestamp, ApiError> {
    match seconds.unwrap_or(DEFAULT_SECONDS) {
        seconds @ 1..=MAX_SECONDS => Ok(now + SignedDuration::from_secs(seconds)),
        _ => Err(ApiError::Malformed("`ttlSeconds` must be from 1 to 604800, which is 7 days.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn terms(ports: Option<&[u16]>, seconds: i64) -> Terms {
        Terms { ports: ports.map(Vec::from), expires: Timestamp::from_second(seconds).unwrap() }
    }

    #[test]
    fn a_token_is_for_all_ports_and_an_hour_unless_the_body_says_otherwise() {
        let of = |body: &str| Terms::of_token(body.as_bytes(), NOW);
        assert_eq!([of(""), of("{}")], [(); 2].map(|()| Ok(terms(None, 3600))));
        assert_eq!(of(r#"{"ttlSeconds": 604800, "ports": [80]}"#), Ok(terms(Some(&[80]), 604_800)));
        for unclear in [
            r#"{"port": 80}"#,
            r#"{"ports": []}"#,
            r#"{"ports": [0]}"#,
            r#"{"ports": [65536]}"#,
            r#"{"ttlSeconds": 0}"#,
            r#"{"ttlSeconds": 604801}"#,
            &format!(r#"{{"ports": {:?}}}"#, [1; 65]),
        ] {
            assert!(matches!(of(unclear), Err(ApiError::Malformed(_))), "{unclear}");
        }
    }

    #[test]
    fn a_link_is_for_one_port() {
        assert_eq!(Terms::of_preview(br#"{"port": 80}"#, NOW), Ok((80, terms(Some(&[80]), 3600))));
        assert!(Terms::of_preview(b"{}", NOW).is_err());
        let signed =
            |at| Terms::of_signed_endpoint(80, at, NOW + SignedDuration::from_millis(1500));
        assert_eq!(signed("60"), Ok(terms(Some(&[80]), 60)));
        for at in ["", "1", "-9223372036854775808", "1800000000000", "soon"] {
            assert!(signed(at).is_err(), "{at}");
        }
    }
}
