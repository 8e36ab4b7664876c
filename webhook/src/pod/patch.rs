//! Kubernetes' strategic merge patch on a pod, without its directives.
//!
//! Whatever is not implemented here is refused, never approximated.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::decode::unclear;
use crate::{Violation, violation::step};

/// The lists of a pod that are merged by a key. A patch replaces any other list whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "schedulingGates"
        | "resourceClaims" => Some("name"),
        "ports" => Some("containerPort"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        _ => None,
    }
}

const UNIMPLEMENTED_LISTS: [&str; 3] = ["finalizers", "ownerReferences", "evictionResponders"];

pub fn merge(pod: &mut Value, patch: &Value) -> Result<(), Violation> {
    let (Value::Object(fields), Value::Object(patch)) = (&mut *pod, patch) else {
        return Err(unclear("", "is not an object", "write it as a part of a Pod"));
    };
    for (name, value) in patch {
        merge_field(fields, name, value).map_err(|violation| violation.under(&step(name)))?;
    }
    Ok(())
}

fn merge_field(fields: &mut Map<String, Value>, name: &str, new: &Value) -> Result<(), Violation> {
    if name.starts_with('$') || (new.is_array() && UNIMPLEMENTED_LISTS.contains(&name)) {
        let what = "is a kind of merge that sandgate does not implement";
        return Err(unclear("", what, "patch with plain fields"));
    }
    match (fields.get_mut(name), new, merge_key(name)) {
        (_, Value::Null, _) => drop(fields.remove(name)),
        (Some(old @ Value::Object(_)), Value::Object(_), _) => merge(old, new)?,
        (Some(Value::Array(old)), Value::Array(new), Some(key)) => merge_list(old, new, key)?,
        (_, Value::Object(_), _) => {
            let mut fresh = Value::Object(Map::new());
            merge(&mut fresh, new)?;
            fields.insert(name.to_owned(), fresh);
        }
        _ => drop(fields.insert(name.to_owned(), literal(new)?)),
    }
    Ok(())
}

/// Items that the patch names come in the patch's order. The others keep theirs, and one of them
/// goes before a named item only if it was before it in the old list.
fn merge_list(list: &mut Vec<Value>, patch: &[Value], key: &str) -> Result<(), Violation> {
    let positions = positions(list, key)?;
    self::positions(patch, key)?;
    let mut old: Vec<_> = list.drain(..).map(Some).collect();
    let mut named = Vec::new();
    for item in patch {
        let position = positions.get(&item[key].to_string()).copied();
        let merged = match position.and_then(|position| old[position].take()) {
            Some(mut existing) => merge(&mut existing, item).map(|()| existing),
            None => literal(item),
        };
        named.push((position, merged?));
    }
    let mut others = old.into_iter().enumerate().peekable();
    for (position, item) in named {
        while let Some((_, other)) = others.next_if(|(at, _)| position.is_some_and(|to| *at < to)) {
            list.extend(other);
        }
        list.push(item);
    }
    list.extend(others.filter_map(|(_, other)| other));
    Ok(())
}

fn positions(list: &[Value], key: &str) -> Result<HashMap<String, usize>, Violation> {
    let keyed =
        list.iter().zip(0..).filter(|(item, _)| item[key].is_string() || item[key].is_u64());
    let positions: HashMap<_, _> = keyed.map(|(item, at)| (item[key].to_string(), at)).collect();
    if positions.len() < list.len() {
        let fix = format!("give each item, here and in the template, its own `{key}`");
        return Err(unclear("", "has items that cannot be told apart", &fix));
    }
    Ok(positions)
}

/// A value that goes into the pod as it is. What a null or a directive does in one differs between
/// versions of Kubernetes.
fn literal(value: &Value) -> Result<Value, Violation> {
    fn is_plain(value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Array(items) => items.iter().all(is_plain),
            Value::Object(map) => {
                map.iter().all(|(key, field)| !key.starts_with('$') && is_plain(field))
            }
            _ => true,
        }
    }
    let what = "adds an item that holds a null or a `$` directive";
    is_plain(value).then(|| value.clone()).ok_or_else(|| unclear("", what, "leave those out"))
}

/// The controller decodes the merged pod into the unpatched one. So a field that the patch removed
/// survives, and a list item inherits the fields of the item that held its position before.
pub fn decode_over(pod: &mut Value, merged: &Value) {
    match (pod, merged) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, value) in new {
                decode_over(old.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            old.resize(new.len(), Value::Null);
            old.iter_mut().zip(new).for_each(|(old, new)| decode_over(old, new));
        }
        (old, new) => *old = new.clone(),
    }
}

/// The path of a field of `written` that `read` lacks, because a pod has no field of that name.
pub fn unknown_field(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let rest =
                read.get(name).map_or(Some(String::new()), |field| unknown_field(value, field))?;
            Some(format!(".{}{rest}", step(name)))
        }),
        Value::Array(items) => items.iter().zip(0..).find_map(|(item, index)| {
            Some(format!("[{index}]{}", unknown_field(item, &read[index])?))
        }),
        _ => None,
    }
}
