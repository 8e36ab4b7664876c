//! The `policy` and `limits` tables, of the defaults and of a tenant.

use std::sync::Arc;

use toml::de::ValueDeserializer;

use super::fields::{Reader, Table};
use crate::Settings;

/// `base`, with each setting in `holder`'s table `field` replaced whole.
pub fn read<T: Settings>(reader: &mut Reader, holder: Table, field: &str, base: &Arc<T>) -> Arc<T> {
    let header = format!("`[defaults.{field}]` or `[tenants.{field}]`");
    let table = holder.get(field).and_then(|value| reader.table(value, &format!("write {header}")));
    let Some(table) = table else { return base.clone() };
    reader.strict_fields(table, T::NAMES);
    let mut settings = T::clone(base);
    for name in T::NAMES {
        if let Some(value) = table.get(name)
            && let Err(form) = settings.set(name, ValueDeserializer::from(value.clone()))
        {
            reader.error(value.span().start, format!("`{name}` is not valid; write {form}"));
        }
    }
    Arc::new(settings)
}
