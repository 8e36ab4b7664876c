//! The cluster's namespaces, indexed by the labels that say whose they are.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use sandgate_tenancy::{
    TENANT_LABEL,
    resources::{OWNER_LABEL, TENANT_ID_LABEL},
};
use serde_json::Value;

use crate::k8s::Items;

#[derive(Default)]
pub struct Namespaces {
    by_name: Items<Value>,
    /// By a label and its value.
    by_label: HashMap<(&'static str, String), BTreeSet<String>>,
}

pub fn label<'a>(namespace: &'a Value, key: &str) -> Option<&'a str> {
    namespace["metadata"]["labels"][key].as_str()
}

impl Namespaces {
    pub fn new(all: impl IntoIterator<Item = (String, Arc<Value>)>) -> Self {
        let mut namespaces = Self::default();
        all.into_iter().for_each(|(name, namespace)| namespaces.set(&name, Some(namespace)));
        namespaces
    }

    /// `None` removes it.
    pub fn set(&mut self, name: &str, namespace: Option<Arc<Value>>) {
        let indexed = |namespace: Option<&Arc<Value>>| {
            [OWNER_LABEL, TENANT_ID_LABEL]
                .map(|key| Some((key, label(namespace?, key)?.to_owned())))
        };
        for key in indexed(self.by_name.remove(name).as_ref()).into_iter().flatten() {
            if self
                .by_label
                .get_mut(&key)
                .is_some_and(|names| names.remove(name) && names.is_empty())
            {
                self.by_label.remove(&key);
            }
        }
        for key in indexed(namespace.as_ref()).into_iter().flatten() {
            self.by_label.entry(key).or_default().insert(name.into());
        }
        self.by_name.extend(namespace.map(|namespace| (name.to_owned(), namespace)));
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Value>> {
        self.by_name.get(name)
    }

    pub fn tenant_of(&self, name: &str) -> Option<&str> {
        label(self.get(name)?, TENANT_LABEL)
    }

    /// The one that the Tenant or Project with this uid has labelled as its own.
    pub fn of_owner(&self, uid: &str) -> Option<&str> {
        self.labelled(OWNER_LABEL, uid).next()
    }

    /// Includes those that deleted projects have left behind.
    pub fn of_tenant(&self, uid: &str) -> impl Iterator<Item = &str> {
        self.labelled(TENANT_ID_LABEL, uid)
    }

    fn labelled(&self, key: &'static str, value: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.by_label.get(&(key, value.to_owned())).into_iter().flatten().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_index_follows_the_labels() {
        let of = |uid| {
            Some(Arc::new(
                json!({ "metadata": { "labels": { OWNER_LABEL: uid, TENANT_ID_LABEL: "t" } } }),
            ))
        };
        let mut namespaces = Namespaces::default();
        namespaces.set("one", of("first"));
        namespaces.set("two", of("second"));
        namespaces.set("one", of("third"));
        assert_eq!(["first", "third"].map(|uid| namespaces.of_owner(uid)), [None, Some("one")]);
        namespaces.set("two", None);
        assert_eq!(Vec::from_iter(namespaces.of_tenant("t")), ["one"]);
        namespaces.set("one", None);
        assert!(namespaces.by_label.is_empty());
    }
}
