//! `[upstream]`.

use std::num::NonZeroU32;

use sandgate_tenancy::Problem;

use super::{Loader, MAKE_ONE, schema};
use crate::{
    config::{Publish, PublishTarget, ServerCapacity, Upstream},
    controller::publish,
    directory::UpstreamSecret,
};

impl Loader<'_> {
    pub fn upstream(&mut self, upstream: schema::Upstream) -> Result<Upstream, Problem> {
        let tls = self.client_tls(upstream.ca_file.as_ref())?;
        // The defaults are the server's own: its threads, its pool of connections to sandboxes, and
        // most of what is left of its 1,024 connections.
        let gateways = upstream.gateway_replicas.map_or(1, u32::from);
        let share =
            |set: Option<NonZeroU32>, default| (set.map_or(default, u32::from) / gateways).max(1);
        let capacity = ServerCapacity {
            api: share(upstream.api_capacity, 200),
            proxy: share(upstream.proxy_capacity, 100),
            websocket: share(upstream.websocket_capacity, 400),
        };
        Ok(Upstream {
            publish: self.publish(&upstream)?,
            shared: upstream.url,
            tls,
            capacity,
            request_timeout: upstream.request_timeout_seconds.0,
            long_timeout: upstream.long_timeout_seconds.0,
            check_interval: upstream.check_interval_seconds.0,
        })
    }

    fn publish(&mut self, upstream: &schema::Upstream) -> Result<Option<Publish>, Problem> {
        let schema::Upstream { url, secret_file, publish_file, publish_secret, .. } = upstream;
        let files = secret_file.iter().chain(publish_file).map(|name| name.span());
        let Some(first) = files.chain(publish_secret.iter().map(|name| name.span())).next() else {
            return Ok(None);
        };
        let has_secret = secret_file.is_some() || self.has_state;
        if url.is_none() || !has_secret || publish_file.is_some() == publish_secret.is_some() {
            let message = "`url`, `secret_file` and `publish_file` go together; set all three, or \
                           use `[kubernetes] state_secret` and `publish_secret` for the last two";
            return Err(self.source.problem(first.start, message));
        }
        let mut secret = None;
        if let Some(name) = secret_file {
            let text = self.secret(name)?;
            UpstreamSecret::new(&text)
                .map_err(|error| self.at(name, format!("{error}; {MAKE_ONE}")))?;
            secret = Some(text.into());
        }
        let target = match (publish_file, publish_secret) {
            (Some(name), _) => {
                let file = self.output(name)?;
                publish::current(&file).map_err(|error| self.at(name, error))?;
                PublishTarget::File(file)
            }
            (None, full) => {
                let parts = full.as_ref().and_then(|reference| reference.get_ref().split_once('/'));
                let fix = r#"write `publish_secret = "namespace/name"`, and add `[kubernetes]`"#;
                let parts = parts.filter(|_| self.has_cluster);
                let (namespace, name) =
                    parts.ok_or_else(|| self.source.problem(first.start, fix))?;
                PublishTarget::Secret { namespace: namespace.into(), name: name.into() }
            }
        };
        Ok(Some(Publish { secret, target }))
    }
}
