//! Which records a query or a report is about.

use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use sandgate_webhook::{Rule, Verdict};

use crate::{
    audit::{Source, read::Stored},
    cli::when,
    gateway,
};

/// A record must match every option given, and any one value of each.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
pub struct Filter {
    #[arg(long, value_delimiter = ',')]
    tenant: Vec<String>,
    #[arg(long)]
    subject: Vec<String>,
    /// A sandbox's id, or another object's name
    #[arg(long)]
    sandbox: Vec<String>,
    /// allow, warn or deny
    #[arg(long, value_delimiter = ',', value_parser = verdict)]
    decision: Vec<Verdict>,
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(rules()))]
    rule: Vec<String>,
    /// Such as sandbox.create, CREATE or reload
    #[arg(long, value_delimiter = ',')]
    operation: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    source: Vec<Source>,
    #[arg(long)]
    request_id: Vec<String>,
    /// From this time on: 2026-01-31T12:00:00Z, 2026-01-31 (in UTC), or a time ago such as 90m or 7d
    #[arg(long, value_name = "TIME", value_parser = when::past)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = when::past)]
    until: Option<Timestamp>,
}

impl Filter {
    pub fn matches(&self, record: &Stored) -> bool {
        let any = |wanted: &[String], value: &str| {
            wanted.is_empty() || wanted.iter().any(|one| one == value)
        };
        any(&self.tenant, &record.tenant)
            && any(&self.subject, &record.subject)
            && any(&self.sandbox, &record.name)
            && any(&self.operation, &record.operation)
            && any(&self.request_id, &record.request_id)
            && (self.rule.is_empty() || record.rules.iter().any(|rule| any(&self.rule, rule)))
            && (self.decision.is_empty() || self.decision.contains(&record.decision))
            && (self.source.is_empty() || self.source.contains(&record.source))
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time < until)
    }
}

/// A mistyped rule would look like an all-clear.
fn rules() -> impl Iterator<Item = &'static str> {
    Rule::ALL.into_iter().map(Rule::id).chain(gateway::RULES)
}

fn verdict(text: &str) -> Result<Verdict, &'static str> {
    let all = [Verdict::Allow, Verdict::Warn, Verdict::Deny];
    all.into_iter().find(|verdict| verdict.as_str() == text).ok_or("use allow, warn or deny")
}
