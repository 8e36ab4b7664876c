//! The token in the webhook's registered path. The leader writes it, and each replica checks it.

use aws_lc_rs::{constant_time, hmac};
use jiff::Timestamp;
use sandgate_webhook::Stage;
use secrecy::{ExposeSecret, SecretString};

pub const PERIOD_SECONDS: i64 = 600;

/// The token to register in place of `stored`, unless that will do.
pub fn next_token(
    stored: &str,
    stage: Stage,
    key: &SecretString,
    now: Timestamp,
) -> Option<String> {
    let due = now.as_second() / PERIOD_SECONDS;
    let will_do =
        period_of(stored, stage, key).is_some_and(|period| (due..=due + 1).contains(&period));
    (!will_do).then(|| token(due, stage, key))
}

fn token(period: i64, stage: Stage, key: &SecretString) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose_secret().as_bytes());
    let tag = hmac::sign(&key, format!("sandgate/webhook-path/v1/{stage:?}/{period}").as_bytes());
    format!("{period}-{}", const_hex::encode(&tag.as_ref()[..16]))
}

/// The period that a genuine token is for.
pub fn period_of(presented: &str, stage: Stage, key: &SecretString) -> Option<i64> {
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
}
