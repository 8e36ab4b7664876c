//! How much of the gateway a tenant may use. docs/operations.md describes each setting.

use std::num::NonZeroU32;

use crate::{policy::Ceiling, settings::settings};

const COUNT: &str = r#"a whole number, 1 or more, or `"unlimited"`"#;

settings! {
    Limits:
    requests_per_second: Ceiling<NonZeroU32> = Ceiling(NonZeroU32::new(200)), COUNT;
    burst_seconds: u16 = 5, "a whole number of seconds";
    max_in_flight: Ceiling<NonZeroU32> = Ceiling(NonZeroU32::new(256)), COUNT;
}
