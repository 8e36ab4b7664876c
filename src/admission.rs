//! The webhook's HTTP edge: read a review, decide, record, answer.

use http::{Method, Request, Response, StatusCode};
use sandgate_webhook::{
    Decision, MAX_REVIEW_BYTES, Malformed, Request as Review, Rule, Stage, decide,
};
use serde_json::json;
use tokio::{sync::Semaphore, task::block_in_place};

use crate::{
    audit::{Audit, Record, Source},
    net::{
        Handler, Patience, Peer, RequestBody,
        body::{self, Body, BodyError},
    },
    rulebook::Rulebook,
};

/// Ordinary reviews are a few kilobytes. Larger ones than this, and those with shard patches, take
/// turns and leave the runtime's threads free. That bounds the memory and delay that they can cause.
const LARGE_REVIEW_BYTES: usize = 256 << 10;

pub struct Admission {
    rulebook: Rulebook,
    audit: Audit,
    large_reviews: Semaphore,
}

/// An HTTP error is a failed call to the API server, which then refuses the write.
#[derive(Debug, thiserror::Error)]
enum Unanswerable {
    #[error("this port serves POST /mutate and POST /validate")]
    Route,
    #[error("the review is larger than the limit of {} MiB", MAX_REVIEW_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Body(BodyError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Unanswerable {
    fn status(&self) -> StatusCode {
        match self {
            Self::Route => StatusCode::NOT_FOUND,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Body(BodyError::TooSlow) => StatusCode::REQUEST_TIMEOUT,
            Self::Body(_) | Self::Malformed(_) => StatusCode::BAD_REQUEST,
        }
    }

    fn response(&self) -> Response<Body> {
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.status().as_u16(),
            "message": self.to_string(),
        });
        body::json(self.status(), &status)
    }
}

impl Handler for Admission {
    async fn handle(&self, request: Request<RequestBody>, peer: Peer) -> Response<Body> {
        let mut record = self.audit.begin(Record::new(Source::Webhook, peer.remote.ip())).await;
        self.review(request, &mut record).await.unwrap_or_else(|error| {
            note_unanswered(&mut record, error.status());
            error.response()
        })
    }

    async fn turned_away(&self, status: StatusCode, peer: Peer) {
        let mut record = self.audit.begin(Record::new(Source::Webhook, peer.remote.ip())).await;
        note_unanswered(&mut record, status);
    }
}

impl Admission {
    pub fn new(rulebook: Rulebook, audit: Audit) -> Self {
        Self { rulebook, audit, large_reviews: Semaphore::new(1) }
    }

    async fn review(
        &self,
        request: Request<RequestBody>,
        record: &mut Record,
    ) -> Result<Response<Body>, Unanswerable> {
        let stage = match (request.method(), request.uri().path()) {
            (&Method::POST, "/mutate") => Stage::Mutate,
            (&Method::POST, "/validate") => Stage::Validate,
            _ => return Err(Unanswerable::Route),
        };
        record.stage = Some(stage);
        let bytes = body::read(request.into_body(), MAX_REVIEW_BYTES, Patience::default().stall)
            .await
            .map_err(|error| match error {
                BodyError::TooLarge => Unanswerable::TooLarge,
                other => Unanswerable::Body(other),
            })?;
        let mut judge = |review: Review| {
            let decision = self.rulebook.now(|context| decide(stage, &review, context));
            note_decision(record, &review, &decision);
            body::json(StatusCode::OK, &review.answer(&decision))
        };
        if bytes.len() <= LARGE_REVIEW_BYTES {
            let review = Review::parse(&bytes)?;
            if !review.has_shard_patches() {
                return Ok(judge(review));
            }
        }
        let _turn = self.large_reviews.acquire().await;
        Ok(block_in_place(|| Review::parse(&bytes).map(judge))?)
    }
}

fn note_decision(record: &mut Record, review: &Review, decision: &Decision) {
    record.decision = decision.verdict();
    record.rules = decision.rules().into_iter().map(Rule::id).collect();
    record.tenant = decision.tenant.as_ref().map(|tenant| tenant.name.clone());
    record.subject = Some(review.user_info.username.as_str().into());
    record.operation = Some(review.operation.as_str());
    record.kind = Some(review.kind.kind.as_str().into());
    record.namespace = review.namespace.as_deref().map(Into::into);
    record.name = review.name.as_deref().map(Into::into);
    record.request_id = Some(review.uid.as_str().into());
    record.patched = !decision.patch.is_empty();
    record.dry_run = review.dry_run == Some(true);
}

fn note_unanswered(record: &mut Record, status: StatusCode) {
    record.rules = vec![Rule::NotUnderstood.id()];
    record.status = Some(status.as_u16());
}
