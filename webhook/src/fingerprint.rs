//! Tells whether two parts of an object mean the same.
//!
//! The controller writes objects back as Go serialises them: with `resources: {}` added, zero values
//! dropped and `1000m` turned into `1`. None of that is a change.

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use sandgate_tenancy::policy::Quantity;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

/// A digest of what offends, so that swapping one wrong value for another is a new violation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; SHA256_OUTPUT_LEN]);

impl Fingerprint {
    pub fn of(value: impl Serialize) -> Self {
        let mut json = json!(value);
        normalise_quantities(&mut json, false);
        drop_zero_values(&mut json);
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        bytes.copy_from_slice(digest(&SHA256, json.to_string().as_bytes()).as_ref());
        Self(bytes)
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&const_hex::encode(self.0))
    }
}

pub fn means_the_same(one: Option<&Value>, other: Option<&Value>) -> bool {
    one == other || Fingerprint::of(one) == Fingerprint::of(other)
}

/// Drops every field that Go's `omitempty` might. It keeps some of these, which are pointers.
pub fn drop_zero_values(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_values),
        Value::Object(fields) => fields.retain(|_, value| {
            drop_zero_values(value);
            match value {
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => !fields.is_empty(),
                _ => !value.is_null() && *value != false && *value != 0 && *value != "",
            }
        }),
        _ => {}
    }
}

fn normalise_quantities(json: &mut Value, is_quantity: bool) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| normalise_quantities(item, false)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| {
            let holds =
                matches!(&**name, "limits" | "requests" | "overhead" | "sizeLimit" | "divisor");
            normalise_quantities(value, is_quantity || holds);
        }),
        _ if is_quantity => {
            match Quantity::deserialize(&*json).map(|quantity| quantity.thousandths) {
                Ok(0) => *json = Value::Null,
                Ok(thousandths) => *json = format!("{thousandths}m").into(),
                Err(_) => {}
            }
        }
        _ => {}
    }
}
