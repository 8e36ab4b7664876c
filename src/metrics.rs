//! Prometheus metrics. docs/operations.md lists them.
//!
//! Every label value is a constant of this program or an HTTP status, so no caller can add a series.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use prometheus_client::{
    encoding::{EncodeLabelSet, text},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type One = [(&'static str, &'static str); 1];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Call {
    pub source: &'static str,
    pub operation: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Request {
    source: &'static str,
    operation: &'static str,
    decision: &'static str,
    status: u16,
}

pub struct Metrics {
    registry: Registry,
    requests: Family<Request, Counter>,
    durations: Family<Call, Histogram>,
    verdicts: Family<[(&'static str, &'static str); 2], Counter>,
    pub limits_hit: Family<One, Counter>,
    pub sandbox_lookups: Family<One, Counter>,
    pub reloads: Family<One, Counter>,
    pub tenants_file_valid: Gauge,
    pub tenants: Gauge,
    pub connections: Family<One, Gauge>,
    pub server_replicas: Family<One, Gauge>,
    pub certificate_expiry: Family<One, Gauge>,
    pub leader: Gauge,
    watch_age: Family<[(&'static str, String); 1], Gauge>,
    /// When each watch was last known to have missed nothing.
    heard: DashMap<String, Instant>,
    pub audit_lost: Counter,
    pub audit_writable: Gauge,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
        let metric = M::default();
        registry.register(name, help, metric.clone());
        metric
    }
    let mut registry = Registry::with_prefix("sandgate");
    let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 11));
    let durations = Family::new_with_constructor(buckets);
    registry.register("request_duration_seconds", "Time to a response's head", durations.clone());
    let to = &mut registry;
    let metrics = Metrics {
        durations,
        requests: add(to, "requests", "Gateway requests and webhook calls"),
        verdicts: add(to, "rule_verdicts", "Denials and warnings, by rule"),
        limits_hit: add(to, "limits_hit", "Requests refused and connections closed by a limit"),
        sandbox_lookups: add(
            to,
            "sandbox_lookups",
            "Requests for which the watches showed no live pod",
        ),
        reloads: add(to, "reloads", "Reloads of the tenants file"),
        tenants_file_valid: add(to, "tenants_file_valid", "Whether the last reload worked"),
        tenants: add(to, "tenants", "Entries in the directory"),
        connections: add(to, "connections", "Open connections"),
        server_replicas: add(to, "server_replicas", "OpenSandbox server processes, by key check"),
        certificate_expiry: add(to, "certificate_expiry_timestamp_seconds", "When it expires"),
        leader: add(to, "leader", "Whether this replica does the cluster writes"),
        watch_age: add(to, "watch_age_seconds", "The age of what this replica knows of a kind"),
        heard: DashMap::new(),
        audit_lost: add(to, "audit_lost_records", "Audit records that could not be written"),
        audit_writable: add(to, "audit_writable", "Whether the audit log can be written"),
        registry,
    };
    // An alert on an increase misses the first event of a series that did not exist before.
    for limit in [
        "rate",
        "in_flight",
        "server_share",
        "pod_share",
        "bodies",
        "unauthenticated",
        "connections",
    ] {
        let _ = metrics.limits_hit.get_or_create(&[("limit", limit)]);
    }
    for result in ["ok", "error"] {
        let _ = metrics.reloads.get_or_create(&[("result", result)]);
    }
    metrics
});

impl Metrics {
    /// Starts these series at zero. An alert on an increase would miss their first event.
    pub fn declare(
        &self,
        rules: impl Iterator<Item = &'static str>,
        lookup_reasons: &[&'static str],
    ) {
        for rule in rules {
            let _ = self.verdicts.get_or_create(&[("rule", rule), ("decision", "deny")]);
        }
        for reason in lookup_reasons {
            let _ = self.sandbox_lookups.get_or_create(&[("reason", reason)]);
        }
    }

    pub fn observe(
        &self,
        call: Call,
        decision: &'static str,
        status: Option<u16>,
        rules: &[&'static str],
        took: Duration,
    ) {
        let Call { source, operation } = call;
        // A sandbox can respond with any number.
        let status = status.map_or(0, |status| match http::StatusCode::from_u16(status) {
            Ok(known) if known.canonical_reason().is_some() => status,
            _ => status / 100 * 100,
        });
        self.requests.get_or_create(&Request { source, operation, decision, status }).inc();
        self.durations.get_or_create(&call).observe(took.as_secs_f64());
        for rule in rules {
            self.verdicts.get_or_create(&[("rule", rule), ("decision", decision)]).inc();
        }
    }

    pub fn limit_hit(&self, limit: &'static str) {
        self.limits_hit.get_or_create(&[("limit", limit)]).inc();
    }

    pub fn note_heard(&self, kind: &str) {
        self.heard.insert(kind.to_owned(), Instant::now());
    }

    pub fn encode(&self) -> String {
        for heard in &self.heard {
            let age = heard.elapsed().as_secs() as i64;
            self.watch_age.get_or_create(&[("kind", heard.key().to_lowercase())]).set(age);
        }
        let mut out = String::new();
        // Cannot fail: the writer is memory.
        let _ = text::encode(&mut out, &self.registry);
        out
    }
}
