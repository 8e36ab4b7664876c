//! The names of the admission rules.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    NotUnderstood,
    SharedController,
    UnclearPod,
    TenantLabel,
    UnownedNamespace,
    CallerTenant,
    Maker,
    ControllerFields,
    DuplicateId,
    PodSecurity,
    Scheduling,
    Images,
    Storage,
    Resources,
    Snapshots,
    Tasks,
    Templates,
    Fence,
}

impl Rule {
    pub const ALL: [Self; 18] = [
        Self::NotUnderstood,
        Self::SharedController,
        Self::UnclearPod,
        Self::TenantLabel,
        Self::UnownedNamespace,
        Self::CallerTenant,
        Self::Maker,
        Self::ControllerFields,
        Self::DuplicateId,
        Self::PodSecurity,
        Self::Scheduling,
        Self::Images,
        Self::Storage,
        Self::Resources,
        Self::Snapshots,
        Self::Tasks,
        Self::Templates,
        Self::Fence,
    ];

    pub fn id(self) -> &'static str {
        match self {
            Self::NotUnderstood => "not-understood",
            Self::SharedController => "shared-controller",
            Self::UnclearPod => "unclear-pod",
            Self::TenantLabel => "tenant-label",
            Self::UnownedNamespace => "unowned-namespace",
            Self::CallerTenant => "caller-tenant",
            Self::Maker => "maker",
            Self::ControllerFields => "controller-fields",
            Self::DuplicateId => "duplicate-id",
            Self::PodSecurity => "pod-security",
            Self::Scheduling => "scheduling",
            Self::Images => "images",
            Self::Storage => "storage",
            Self::Resources => "resources",
            Self::Snapshots => "snapshots",
            Self::Tasks => "tasks",
            Self::Templates => "templates",
            Self::Fence => "fence",
        }
    }

    /// Whether warn mode applies. What was not understood was not judged, and what stops the
    /// controller leaves nobody to read a warning.
    pub fn can_warn(self) -> bool {
        !matches!(self, Self::NotUnderstood | Self::SharedController)
    }
}

/// The rules that only warn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Rules(Vec<Rule>);

impl Rules {
    pub fn narrowed(&self, own: &Self) -> Self {
        Self(super::narrow::overlap(&self.0, &own.0, Rule::eq))
    }

    pub fn contains(&self, rule: Rule) -> bool {
        self.0.contains(&rule)
    }
}

impl TryFrom<Vec<String>> for Rules {
    type Error = &'static str;

    fn try_from(ids: Vec<String>) -> Result<Self, Self::Error> {
        let names = |id: &String, rule: &Rule| rule.can_warn() && (id == "*" || id == rule.id());
        if !ids.iter().all(|id| Rule::ALL.iter().any(|rule| names(id, rule))) {
            return Err("no such rule");
        }
        let named = |rule: &Rule| ids.iter().any(|id| names(id, rule));
        Ok(Self(Rule::ALL.into_iter().filter(named).collect()))
    }
}
