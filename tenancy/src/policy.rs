//! What a tenant's sandboxes may do. docs/rules.md describes each setting.

mod image;
mod narrow;
mod quantity;
mod rule;
mod values;

pub use self::{
    image::{ImageName, Registries},
    quantity::Quantity,
    rule::{Rule, Rules},
    values::{Ceiling, Level, Names, ObjectName},
};
use crate::settings::settings;

const FLAG: &str = "`true` or `false`";
const NAMES: &str = r#"a list such as `["one", "other-*"]`, with `*` only at the end of a name"#;
const COUNT: &str = r#"a whole number, or `"unlimited"`"#;

settings! {
    Policy:
    pod_security: Level = Level::Baseline, r#"`"baseline"` or `"restricted"`"#;
    allow_privileged: bool = false, FLAG;
    allow_unconfined: bool = false, FLAG;
    allow_service_account_token: bool = false, FLAG;
    capabilities: Names = Names::NONE, NAMES;
    host_paths: Names = Names::NONE, NAMES;
    service_accounts: Names = Names::NONE, NAMES;
    secrets: Names = Names::NONE, NAMES;
    pod_annotations: Names = Names::NONE, NAMES;

    priority_classes: Names = Names::NONE, NAMES;
    runtime_class: ObjectName = ObjectName::default(), r#"the name of a RuntimeClass, or `""` for any"#;
    dedicated_nodes: bool = false, FLAG;
    tolerations: Names = Names::NONE, NAMES;
    schedulers: Names = Names::NONE, NAMES;
    allow_resource_claims: bool = false, FLAG;

    registries: Registries = Registries::Any,
        r#"a list of hosts with optional paths and no tag or `*`, such as `["docker.io/library", "ghcr.io"]`, or `["*"]`"#;

    storage_classes: Names = Names::any(), NAMES;
    allow_default_storage_class: bool = false, FLAG;
    volume_types: Names = Names::NONE, NAMES;
    csi_drivers: Names = Names::NONE, NAMES;

    max_replicas: Ceiling<u32> = Ceiling(Some(1000)), COUNT;
    max_cpu: Ceiling<Quantity> = Ceiling(None), r#"a quantity such as `"500m"`, or `"unlimited"`"#;
    max_memory: Ceiling<Quantity> = Ceiling(None), r#"a quantity such as `"4Gi"`, or `"unlimited"`"#;
    max_lifetime_seconds: Ceiling<u32> = Ceiling(None), COUNT;

    allow_tasks: bool = false, FLAG;
    allow_templates: bool = false, FLAG;
    template_prefixes: Names = Names::NONE, r#"a list such as `["oci://registry.example/templates"]`"#;

    warn: Rules = Rules::default(), r#"a list of rule ids such as `["images"]`, or `["*"]`"#;
}
