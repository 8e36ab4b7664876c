//! What a tenant's sandboxes may do. docs/rules.md describes each setting.

mod image;
mod quantity;
mod rule;
mod values;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::{
    image::{ImageName, Registries},
    quantity::Quantity,
    rule::{Rule, Rules},
    values::{Ceiling, Level, Names, ObjectName},
};

const FLAG: &str = "`true` or `false`";
const NAMES: &str = r#"a list such as `["one", "other-*"]`, with `*` only at the end of a name"#;
const COUNT: &str = r#"a whole number, or `"unlimited"`"#;

/// Declares each setting once: its name, type, default, and what to write when it is wrong.
macro_rules! settings {
    ($($name:ident: $type:ty = $default:expr, $form:expr;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
        pub struct Policy {
            $(pub $name: $type,)*
        }

        impl Default for Policy {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Policy {
            pub const SETTINGS: &[&str] = &[$(stringify!($name),)*];

            /// Replaces one setting. The error says what form its value takes, and quotes nothing.
            pub fn set<'de>(
                &mut self,
                name: &str,
                value: impl Deserializer<'de>,
            ) -> Result<(), &'static str> {
                match name {
                    $(stringify!($name) => {
                        self.$name = Deserialize::deserialize(value).map_err(|_| $form)?;
                    })*
                    _ => return Err("the name of a setting"),
                }
                Ok(())
            }
        }
    };
}

settings! {
    pod_security: Level = Level::Baseline, r#"`"baseline"` or `"restricted"`"#;
    allow_privileged: bool = false, FLAG;
    allow_unconfined: bool = false, FLAG;
    allow_service_account_token: bool = false, FLAG;
    capabilities: Names = Names::NONE, NAMES;
    host_paths: Names = Names::NONE, NAMES;
    service_accounts: Names = Names::NONE, NAMES;
    secrets: Names = Names::NONE, NAMES;

    priority_classes: Names = Names::NONE, NAMES;
    runtime_class: ObjectName = ObjectName::default(), r#"the name of a RuntimeClass, or `""` for any"#;
    dedicated_nodes: bool = false, FLAG;

    registries: Registries = Registries::Any,
        r#"a list of hosts with optional paths and no tag or `*`, such as `["docker.io/library", "ghcr.io"]`, or `["*"]`"#;

    storage_classes: Names = Names::any(), NAMES;
    allow_default_storage_class: bool = false, FLAG;
    volume_types: Names = Names::NONE, NAMES;
    csi_drivers: Names = Names::NONE, NAMES;

    max_replicas: Ceiling<u32> = Ceiling(None), COUNT;
    max_cpu: Ceiling<Quantity> = Ceiling(None), r#"a quantity such as `"500m"`, or `"unlimited"`"#;
    max_memory: Ceiling<Quantity> = Ceiling(None), r#"a quantity such as `"4Gi"`, or `"unlimited"`"#;
    max_lifetime_seconds: Ceiling<u32> = Ceiling(None), COUNT;

    warn: Rules = Rules::default(), r#"a list of rule ids such as `["images"]`, or `["*"]`"#;
}
