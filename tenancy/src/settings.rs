//! Tables of settings that have defaults, and that a tenant overrides one by one.

use serde::Deserializer;

pub trait Settings: Clone {
    const NAMES: &[&str];

    /// Replaces one setting. The error says what form its value takes, and quotes nothing.
    fn set<'de>(&mut self, name: &str, value: impl Deserializer<'de>) -> Result<(), &'static str>;
}

/// Declares each setting once: its name, type, default, and what to write when it is wrong.
macro_rules! settings {
    ($table:ident: $($name:ident: $type:ty = $default:expr, $form:expr;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $table {
            $(pub $name: $type,)*
        }

        impl Default for $table {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl $crate::Settings for $table {
            const NAMES: &[&str] = &[$(stringify!($name),)*];

            fn set<'de>(
                &mut self,
                name: &str,
                value: impl serde::Deserializer<'de>,
            ) -> Result<(), &'static str> {
                match name {
                    $(stringify!($name) => {
                        self.$name = serde::Deserialize::deserialize(value).map_err(|_| $form)?;
                    })*
                    _ => return Err("the name of a setting"),
                }
                Ok(())
            }
        }
    };
}

pub(crate) use settings;
