//! Which of a user's tenants is its default.
//!
//! A tenant's admin can invite anybody without asking, and whole groups. Neither the order of
//! invitations nor their kind shows which one a user wants, so sandgate notes those that it uses.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use crate::KeyDigest;

const ANNOTATION_PREFIX: &str = "accepted.sandgate.io/";

/// An object's annotations may take 256 KiB, and each of these takes up to 83 bytes.
const MAX_ACCEPTANCES: usize = 3_000;

/// A Membership that the tenant's own admin made.
#[derive(Debug)]
pub struct Invitation {
    pub membership: String,
    /// By [`acceptance_annotation`], with the time at which the subject made it its default, if it did.
    accepted: BTreeMap<String, Option<Timestamp>>,
}

/// How a principal came by its access to a namespace. Among several, a call goes to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// By the operator.
    Granted,
    /// Invited, and made the default at this time. The latest comes first.
    Default(Reverse<Timestamp>),
    /// Invited, and used.
    Accepted,
    Invited,
}

/// The name of the annotation that says that this subject has accepted. Its value is the time at which
/// the subject made it its default, or else empty.
pub fn acceptance_annotation(subject: &str) -> String {
    format!("{ANNOTATION_PREFIX}{}", &KeyDigest::of(subject.as_bytes()).to_hex()[..32])
}

impl Invitation {
    pub fn new(membership: &str, annotations: &BTreeMap<String, String>) -> Self {
        let accepted = annotations
            .iter()
            .filter(|(name, _)| name.starts_with(ANNOTATION_PREFIX))
            .map(|(name, time)| (name.clone(), time.parse().ok()));
        Self { membership: membership.into(), accepted: accepted.collect() }
    }

    pub fn precedence(&self, subject: &str) -> Precedence {
        match self.accepted.get(&acceptance_annotation(subject)) {
            Some(Some(time)) => Precedence::Default(Reverse(*time)),
            Some(None) => Precedence::Accepted,
            None => Precedence::Invited,
        }
    }

    pub fn has_room_for(&self, subject: &str) -> bool {
        self.accepted.len() < MAX_ACCEPTANCES || self.precedence(subject) != Precedence::Invited
    }
}
