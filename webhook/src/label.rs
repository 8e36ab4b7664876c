//! Where an object carries the tenant label, and what it says there.

use sandgate_tenancy::TENANT_LABEL;
use serde_json::Value;

use crate::{Kind, object::Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelLocation {
    Object,
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label<'a> {
    /// The first `depth` steps of [`LabelLocation::path`] exist; the next is absent or null.
    Missing {
        depth: usize,
    },
    Is(&'a str),
    /// This value is of the wrong type. The CRDs leave templates unchecked, so it can happen.
    Unreadable(&'a Value),
}

impl LabelLocation {
    pub const ALL: [Self; 2] = [Self::Object, Self::Template];

    pub fn path(self) -> &'static [&'static str] {
        match self {
            Self::Object => &["metadata", "labels", TENANT_LABEL],
            Self::Template => &["spec", "template", "metadata", "labels", TENANT_LABEL],
        }
    }

    pub fn field(self) -> &'static str {
        match self {
            Self::Object => "metadata.labels[opensandbox.io/tenant]",
            Self::Template => "spec.template.metadata.labels[opensandbox.io/tenant]",
        }
    }

    /// `None` when the object has no such location.
    pub fn label(self, object: Object<'_>) -> Option<Label<'_>> {
        if self == Self::Template {
            object.template().filter(|_| object.kind != Kind::Pod)?;
        }
        Some(self.read(object.json))
    }

    pub fn read(self, mut value: &Value) -> Label<'_> {
        for (depth, step) in self.path().iter().enumerate() {
            if !value.is_object() {
                return Label::Unreadable(value);
            }
            value = &value[step];
            if value.is_null() {
                return Label::Missing { depth };
            }
        }
        value.as_str().map_or(Label::Unreadable(value), Label::Is)
    }

    /// Whatever stands where the label belongs, readable or not.
    pub fn present(self, object: Object<'_>) -> Option<Label<'_>> {
        self.label(object).filter(|label| !matches!(label, Label::Missing { .. }))
    }
}
