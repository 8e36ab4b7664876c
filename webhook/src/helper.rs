//! The containers that the OpenSandbox server adds beside the caller's own.
//!
//! A name alone earns nothing. It only tells the server's containers from the caller's, in a
//! BatchSandbox that a server is writing.

use crate::{
    Kind,
    input::RuleInput,
    pod::{List, Member},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    /// Copies execd into the pod. With a network policy it is privileged, to turn IPv6 off.
    Installer,
    /// Enforces a network policy, with `NET_ADMIN`.
    Egress,
}

impl Helper {
    /// What the container would be, had a server written it.
    pub fn named_like(member: Member) -> Option<Self> {
        match (member.list, member.container.name.as_str()) {
            (List::Init, "execd-installer") => Some(Self::Installer),
            (List::Init, "egress-init") => Some(Self::Egress),
            // The first container runs the caller's image.
            (List::Regular, "egress") if member.index > 0 => Some(Self::Egress),
            _ => None,
        }
    }
}

impl RuleInput<'_> {
    /// A server passes a Pool's template on as its caller wrote it, so it vouches for none.
    pub fn server_vouches(&self) -> bool {
        self.object.kind == Kind::BatchSandbox && self.by_server()
    }

    pub fn helper(&self, member: Member) -> Option<Helper> {
        Helper::named_like(member).filter(|_| self.server_vouches())
    }
}
