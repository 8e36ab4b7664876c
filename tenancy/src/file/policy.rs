//! `[defaults.policy]` and `[tenants.policy]`.

use std::sync::Arc;

use toml::de::ValueDeserializer;

use super::fields::{Reader, Table};
use crate::Policy;

/// `base`, with each setting in `holder`'s `policy` table replaced whole.
pub fn read(reader: &mut Reader, holder: Table, base: &Arc<Policy>) -> Arc<Policy> {
    let fix = "write `[defaults.policy]` or `[tenants.policy]`";
    let Some(table) = holder.get("policy").and_then(|value| reader.table(value, fix)) else {
        return base.clone();
    };
    reader.strict_fields(table, Policy::SETTINGS);
    let mut policy = Policy::clone(base);
    for name in Policy::SETTINGS {
        if let Some(value) = table.get(name)
            && let Err(form) = policy.set(name, ValueDeserializer::from(value.clone()))
        {
            reader.error(value.span().start, format!("`{name}` is not valid; write {form}"));
        }
    }
    Arc::new(policy)
}
