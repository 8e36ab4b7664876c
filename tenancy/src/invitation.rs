//! Which of a user's tenants is its default.
//!
//! A tenant's admin can invite anybody without asking, and whole groups. Neither the order of
//! invitations nor their kind shows which one a user wants, so sandgate notes the one that it first uses.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use smol_str::SmolStr;

use crate::KeyDigest;

const ANNOTATION_PREFIX: &str = "accepted.sandgate.io/";

/// An object's annotations may take 256 KiB, and each of these takes up to 83 bytes.
const MAX_ACCEPTANCES: usize = 3_000;

/// A Membership that the tenant's own admin made.
#[derive(Debug)]
pub struct Invitation {
    membership: SmolStr,
    /// By [`acceptance_annotation`].
    accepted: BTreeMap<String, Timestamp>,
}

/// How a principal came by its access to a namespace. The least is its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// By the operator.
    Granted,
    /// The latest comes first: it was accepted while the others gave no access.
    Accepted(Reverse<Timestamp>),
    Invited,
}

/// The name of the annotation that says when this subject accepted.
pub fn acceptance_annotation(subject: &str) -> String {
    format!("{ANNOTATION_PREFIX}{}", &KeyDigest::of(subject.as_bytes()).to_hex()[..32])
}

impl Invitation {
    pub fn new(membership: &str, annotations: &BTreeMap<String, String>) -> Self {
        let accepted = annotations
            .iter()
            .filter(|(name, _)| name.starts_with(ANNOTATION_PREFIX))
            .filter_map(|(name, time)| Some((name.clone(), time.parse().ok()?)));
        Self { membership: membership.into(), accepted: accepted.collect() }
    }

    pub fn precedence(&self, subject: &str) -> Precedence {
        let accepted = self.accepted.get(&acceptance_annotation(subject));
        accepted.map_or(Precedence::Invited, |time| Precedence::Accepted(Reverse(*time)))
    }

    /// The Membership on which to note an acceptance, unless it is full.
    pub fn open_membership(&self) -> Option<&str> {
        (self.accepted.len() < MAX_ACCEPTANCES).then_some(&self.membership)
    }
}
