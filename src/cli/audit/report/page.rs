//! The page. maud escapes all text, and the content security policy allows only our own script.

use std::{cmp::Reverse, collections::BTreeMap};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::json;

use super::tally::{Counts, FACETS, FIRST_OF_EACH, NEWEST, Row, Tally};
use crate::{audit::read::Line, util::text::visible};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

const MAX_BARS: i64 = 96;
const MINUTES_PER_BAR: [i64; 8] = [1, 5, 15, 60, 180, 360, 720, 1440];

pub fn render(tally: &Tally) -> Markup {
    let script = STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    let policy =
        format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'");
    let figures = [
        ("denied", tally.all.denied),
        ("warned", tally.all.warned),
        ("allowed", tally.allowed),
        ("lost", tally.lost),
    ];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(policy);
                title { "sandgate audit report" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "sandgate audit report" }
                p.muted {
                    @match tally.span {
                        Some((from, to)) => { (clock(from)) " to " (clock(to)) ", UTC. " }
                        None => "No record matches. ",
                    }
                    "This page does not check the chain; " code { "sandgate audit verify" } " does."
                }
                div.figures {
                    @for (name, count) in figures {
                        div.(name) { strong { (count) } @if name == "lost" { "records " } (name) }
                    }
                }
                @if let Some(span) = tally.span.filter(|_| tally.all.total() > 0) {
                    (timeline(tally, span))
                    div.facets { @for index in 0..FACETS.len() { (facet(tally, index)) } }
                    (records(tally))
                } @else {
                    p { "Nothing was denied or warned about." }
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    }
}

fn clock(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

fn timeline(tally: &Tally, (from, to): (Timestamp, Timestamp)) -> Markup {
    let [from, to] = [from, to].map(|time| time.as_second().div_euclid(60));
    let fits = |minutes: &i64| (to - from) / minutes < MAX_BARS;
    let days = (to - from) / MAX_BARS / 1440 + 1;
    let step = MINUTES_PER_BAR.into_iter().find(fits).unwrap_or(days * 1440);
    let range = from.div_euclid(step)..=to.div_euclid(step);
    let mut bars: BTreeMap<_, _> = range.map(|bar| (bar, Counts::default())).collect();
    for (minute, counts) in &tally.by_minute {
        bars.entry(minute.div_euclid(step)).or_default().add(*counts);
    }
    let tallest = bars.values().map(|counts| counts.total()).max().unwrap_or(1);
    let start = |bar: i64| clock(Timestamp::from_second(bar * step * 60).unwrap_or_default());
    let per = match step {
        ..60 => format!("{step} min"),
        60..1440 => format!("{} h", step / 60),
        _ => format!("{} d", step / 1440),
    };
    html! {
        h2 { "Over time" }
        p.muted { "Each bar is " (per) ", and the tallest is " (tallest) "." }
        div.timeline {
            @for (bar, counts) in &bars {
                @let label = format!("{}: {} denied, {} warned", start(*bar), counts.denied, counts.warned);
                button title=(label) aria-label=(label) aria-pressed="false" disabled[counts.total() == 0]
                    data-from=(bar * step * 60) data-to=((bar + 1) * step * 60) {
                    (stack("height", *counts, tallest))
                }
            }
        }
        div.axis.muted {
            span { (start(from.div_euclid(step))) }
            span { (start(to.div_euclid(step) + 1)) }
        }
    }
}

fn stack(dimension: &str, counts: Counts, full: u64) -> Markup {
    html! {
        @for (class, count) in [("denied", counts.denied), ("warned", counts.warned)] {
            @if count > 0 {
                i.(class) style=(format!("{dimension}:{:.2}%", count as f64 * 100.0 / full as f64)) {}
            }
        }
    }
}

fn facet(tally: &Tally, index: usize) -> Markup {
    let mut values: Vec<_> = tally.facets[index].iter().collect();
    values.sort_by_key(|(value, counts)| (Reverse(counts.total()), *value));
    let most = values.first().map_or(1, |(_, counts)| counts.total());
    html! {
        section {
            h2 { "By " (FACETS[index]) }
            div.facet {
                @for (value, counts) in values {
                    button aria-pressed="false" data-facet=(index) data-value=(visible(value))
                        title=(format!("{} denied, {} warned", counts.denied, counts.warned)) {
                        span { (visible(value)) }
                        b { (counts.total()) }
                        span.bar { (stack("width", *counts, most)) }
                    }
                }
            }
        }
    }
}

fn records(tally: &Tally) -> Markup {
    let (rows, all) = tally.rows();
    html! {
        h2 { "Records" }
        p.muted {
            "Showing " span #shown { (rows.len()) } " of " (rows.len()) ". "
            @if !all {
                "The page holds the newest " (NEWEST) " and the first " (FIRST_OF_EACH)
                " of each tenant, rule and subject; " code { "sandgate audit query" } " has the rest. "
            }
            "Click a bar or a name to filter, and a time for the whole record."
        }
        div.scroll {
            table {
                thead { tr {
                    @for name in ["Time", "Decision", "Rules", "Tenant", "Subject", "From", "Operation", "Object"] {
                        th { (name) }
                    }
                } }
                tbody { @for row in rows { (record(row)) } }
            }
        }
    }
}

fn record(row: &Row) -> Markup {
    let Line::Record(record) = Line::parse(row.json.as_bytes()) else { return html! {} };
    let values = row
        .values
        .each_ref()
        .map(|values| values.iter().map(|value| visible(value)).collect::<Vec<_>>());
    html! {
        tr data-time=(row.time.as_second()) data-values=(json!(values)) {
            td { details { summary { (clock(row.time)) } pre { (visible(&row.json)) } } }
            td.(record.decision.as_str()) {
                (record.decision.as_str())
                @if let Some(count) = record.count { " ×" (count) }
                @if record.dry_run { " (dry run)" }
            }
            td { (visible(&record.rule_list())) }
            @for text in [&record.tenant, &record.subject, &record.peer, &record.operation] {
                td { (visible(text)) }
            }
            td {
                (visible(&record.name))
                @if !record.target_namespace.is_empty() { " in " (visible(&record.target_namespace)) }
            }
        }
    }
}
