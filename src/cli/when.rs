//! Times on the command line. A time of day with no offset is refused: it could be local or UTC.

use jiff::{Span, SpanRelativeTo, Timestamp, civil::Date, tz::TimeZone};

const FORMS: &str = "write 2026-01-31T12:00:00Z (with Z or an offset), 2026-01-31, 90m or 7d";

pub fn past(text: &str) -> Result<Timestamp, &'static str> {
    parse(text, -1).ok_or(FORMS)
}

pub fn future(text: &str) -> Result<Timestamp, &'static str> {
    let time = parse(text, 1)
        .and_then(|time| Timestamp::from_second(time.as_second()).ok())
        .ok_or(FORMS)?;
    if time > Timestamp::now() { Ok(time) } else { Err("that time has passed") }
}

fn parse(text: &str, direction: i32) -> Option<Timestamp> {
    let day = || Date::strptime("%F", text).ok()?.to_zoned(TimeZone::UTC).ok().map(Timestamp::from);
    let from_now = || {
        let length = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
        Timestamp::now().checked_add(length.ok()?.abs() * direction).ok()
    };
    text.parse().ok().or_else(day).or_else(from_now)
}
