//! Decodes JSON into a Rust type only if Go would decode it into the same Kubernetes type.
//!
//! serde alone takes more than Go does: a list for a struct, any text for a quantity, and many
//! spellings of a time. Where the two differ the other way, as for a null in a list, this refuses.

use jiff::{Timestamp, civil::DateTime};
use sandgate_tenancy::policy::Quantity;
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, Error as _, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Error, Value};
use serde_path_to_error::Segment;

use crate::violation::step;

const NO_TIME: &str = r#"is not a time like "2027-06-30T12:00:00Z""#;
const NO_QUANTITY: &str = r#"is not a quantity like "500m" or "4Gi""#;
const WRONG_TYPE: &str = "has a value of the wrong type, or a number that is out of range";

/// Says where and why, and never quotes the value, which may be a credential.
#[derive(Debug, PartialEq, Eq)]
pub struct Undecodable {
    /// Below the value that was decoded, such as `.containers[0].name`.
    pub path: String,
    pub what: &'static str,
}

pub fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, Undecodable> {
    // Tracking the path is slow, so only a failure is read again for it.
    let decoded = T::deserialize(Go(json)).or_else(|_| serde_path_to_error::deserialize(Go(json)));
    decoded.map_err(|error| {
        let steps = error.path().iter().map(|segment| match segment {
            Segment::Seq { index } => format!("[{index}]"),
            other => format!(".{}", step(&other.to_string())),
        });
        let message = error.inner().to_string();
        let what = [NO_TIME, NO_QUANTITY].into_iter().find(|known| *known == message);
        Undecodable { path: steps.collect(), what: what.unwrap_or(WRONG_TYPE) }
    })
}

#[derive(Clone, Copy)]
struct Go<'a>(&'a Value);

impl<'de> IntoDeserializer<'de, Error> for Go<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Go<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Go))),
            Value::Object(fields) => {
                let fields = fields.iter().map(|(name, value)| (name.as_str(), Go(value)));
                visitor.visit_map(MapDeserializer::new(fields))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.0.is_object() {
            self.deserialize_any(visitor)
        } else {
            Err(Error::custom(WRONG_TYPE))
        }
    }

    /// k8s-openapi asks by name for the types that have a parser of their own in Go.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            "Time" => {
                let time = self.0.as_str().and_then(time).ok_or_else(|| Error::custom(NO_TIME))?;
                visitor.visit_newtype_struct(time.to_string().into_deserializer())
            }
            "Quantity" if !is_quantity(self.0) => Err(Error::custom(NO_QUANTITY)),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map enum identifier
    }
}

/// RFC 3339 with a capital `T` and `Z`, and no leap second.
fn time(text: &str) -> Option<Timestamp> {
    let has_shape = |text: &str, shape: &str| {
        text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(shape.bytes())
    };
    let (clock, rest) = text.split_at_checked("0000-00-00T00:00:00".len())?;
    let zone = match rest.strip_prefix('.') {
        Some(fraction) if fraction.starts_with(|c: char| c.is_ascii_digit()) => {
            fraction.trim_start_matches(|c: char| c.is_ascii_digit())
        }
        _ => rest,
    };
    let offset = if zone == "Z" { "00:00" } else { zone.strip_prefix(['+', '-'])? };
    let year = clock.parse::<DateTime>().ok()?.year();
    let valid = has_shape(clock, "0000-00-00T00:00:00")
        && !clock.ends_with("60")
        && has_shape(offset, "00:00")
        && offset < "24"
        && &offset[3..] < "60"
        // The controller writes times back in UTC, and could not read a year of five digits.
        && (offset == "00:00" || (1..9999).contains(&year));
    // jiff's range ends a day before Go's.
    valid.then(|| format!("{clock}{zone}").parse().unwrap_or(Timestamp::MAX))
}

/// Go also takes exponents and digits without end, and can spend hours on them.
fn is_quantity(json: &Value) -> bool {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    let unsigned = text.strip_prefix('-').filter(|rest| !rest.starts_with(['+', ' ']));
    text.len() <= 64 && unsigned.unwrap_or(&text).parse::<Quantity>().is_ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::core::v1::EnvVar, apimachinery::pkg::apis::meta::v1::Time};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_has_gos_spelling() {
        for good in [
            "2099-01-01T00:00:00Z",
            "2099-01-01T00:00:00.123456789012+05:30",
            "2028-02-29T23:59:59-23:59",
            "9999-12-31T23:59:59Z",
        ] {
            assert!(decode::<Time>(&json!(good)).is_ok(), "{good}");
        }
        for bad in [
            "2099-01-01t00:00:00Z",
            "2099-01-01T00:00:00z",
            "2099-01-01 00:00:00Z",
            "2099-01-01T00:00Z",
            "2099-01-01T00:00:00",
            "2099-01-01T00:00:00.Z",
            "2099-01-01T23:59:60Z",
            "2099-02-29T00:00:00Z",
            "2099-01-01T00:00:00+25:00",
            "2099-01-01T00:00:00+00:99",
            "2099-01-01T00:00:00+0000",
            "2099-01-01T00:00:00Z[UTC]",
            "9999-12-31T23:59:59-05:00",
            "",
        ] {
            assert_eq!(decode::<Time>(&json!(bad)).unwrap_err().what, NO_TIME, "{bad}");
        }
    }

    #[test]
    fn a_quantity_is_checked_wherever_the_type_has_one() {
        let with = |divisor: Value| {
            decode::<EnvVar>(
                &json!({ "valueFrom": { "resourceFieldRef": { "divisor": divisor } } }),
            )
        };
        for good in [json!("1Mi"), json!("-1"), json!(0.5), json!(-2), json!(null)] {
            assert!(with(good.clone()).is_ok(), "{good}");
        }
        let path = ".valueFrom.resourceFieldRef.divisor".to_owned();
        let expected = Undecodable { path, what: NO_QUANTITY };
        for bad in [json!("1GB"), json!("-+1"), json!(""), json!("1e999999999"), json!(true)] {
            assert_eq!(with(bad).unwrap_err(), expected);
        }
    }
}
