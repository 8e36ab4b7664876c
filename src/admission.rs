//! The webhook's HTTP edge: read a review, decide, record, respond.

mod callers;

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Response, StatusCode, Version,
    header::{CONNECTION, RETRY_AFTER},
};
use percent_encoding::percent_decode_str;
use sandgate_webhook::{
    Decision, GATEWAY_USER, MAX_REVIEW_BYTES, Malformed, Operation, Request as Review,
    ReviewResponse, Rule, SUBJECT_EXTRA, Stage, Verdict, decide,
};
use serde_json::json;
use tokio::{sync::Semaphore, task::block_in_place};
use tracing::{Instrument, Span, field::Empty, info_span};

use self::callers::Caller;
pub use self::callers::Callers;
use crate::{
    audit::{Audit, Auth, Record, Source, Stamps},
    config::Timeouts,
    controller::tenants::Demand,
    directory::admission_state::AdmissionState,
    metrics::METRICS,
    net::{
        Budget, Handler, InUse, IncomingRequest, Peer,
        body::{self, Body, BodyError},
    },
    util::counter::Permit,
};

/// Ordinary reviews are a few kilobytes. Larger ones than this, and those with shard patches, take
/// turns and leave the runtime's threads free. That bounds the memory and delay that they can cause.
const LARGE_REVIEW_BYTES: usize = 256 << 10;

const PERMIT_BYTES: usize = 32 << 10;
const PERMITS: u32 = ((128 << 20) / PERMIT_BYTES) as u32;
const QUEUES: usize = 64;

pub struct Admission {
    admission: AdmissionState,
    audit: Audit,
    callers: Callers,
    demand: Option<Demand>,
    large_reviews: Semaphore,
    /// A permit for each [`PERMIT_BYTES`] of a body, beyond its first.
    memory: Budget,
    /// A namespace queues in its own queue first, so that its backlog delays others by one review.
    queues: (RandomState, [Semaphore; QUEUES]),
}

/// An HTTP error is a failed call to the API server, which then refuses the write.
#[derive(Debug, thiserror::Error)]
enum ReviewError {
    #[error(
        "this port serves POST /mutate and POST /validate, over HTTP/1.1; in an install, the leader \
         may have yet to register its path"
    )]
    Route,
    #[error(
        "only the API server may call this: the path's token or the client certificate is not its"
    )]
    Client,
    #[error("the review is larger than the limit of {} MiB", MAX_REVIEW_BYTES >> 20)]
    TooLarge,
    #[error("too many large reviews at once; try again shortly")]
    Crowded,
    #[error(transparent)]
    Body(BodyError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl ReviewError {
    fn status(&self) -> StatusCode {
        match self {
            Self::Route => StatusCode::NOT_FOUND,
            Self::Client => StatusCode::FORBIDDEN,
            Self::TooLarge | Self::Malformed(Malformed::TooManyValues) => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            Self::Crowded => StatusCode::TOO_MANY_REQUESTS,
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
        let mut response = body::json(self.status(), &status);
        if matches!(self, Self::Crowded) {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        if matches!(self, Self::Client) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl Handler for Admission {
    async fn handle(self: &Arc<Self>, request: IncomingRequest, peer: Arc<Peer>) -> Response<Body> {
        let mut entry = self.audit.begin(Record::new(Source::Webhook, peer.remote.ip()));
        let mut in_use = None;
        let span = info_span!("review", uid = Empty);
        let judged =
            match self.review(request, &peer, &mut entry, &mut in_use).instrument(span).await {
                Ok(judged) => judged,
                Err(error) => {
                    note_rejected(&mut entry, error.status());
                    return error.response();
                }
            };
        if entry.commit().await.is_err() && judged.needs_record {
            entry.decision = Verdict::Deny;
            entry.rules.push("audit");
            return body::json(
                StatusCode::OK,
                &ReviewResponse::unavailable(&judged.uid, UNRECORDED),
            );
        }
        judged.response
    }

    fn turned_away(&self, status: StatusCode, peer: &Peer) {
        let mut entry = self.audit.begin(Record::new(Source::Webhook, peer.remote.ip()));
        note_rejected(&mut entry, status);
    }
}

const UNRECORDED: &str =
    "[audit] sandgate cannot write its audit log, and admits only clean-up; tell the operator";

struct Judged {
    uid: String,
    response: Response<Body>,
    /// A denial or clean-up stands even if it cannot be recorded.
    needs_record: bool,
}

impl Admission {
    pub fn new(
        admission: AdmissionState,
        audit: Audit,
        callers: Callers,
        demand: Option<Demand>,
    ) -> Self {
        let queues = (RandomState::new(), std::array::from_fn(|_| Semaphore::new(1)));
        Self {
            admission,
            audit,
            callers,
            demand,
            large_reviews: Semaphore::new(1),
            memory: Budget::new(PERMITS, PERMITS / 4 * 3),
            queues,
        }
    }

    /// Bytes count as they arrive, and no body waits for room. Otherwise a promised length could
    /// keep others out.
    async fn read(
        &self,
        request: IncomingRequest,
        peer: &Peer,
    ) -> Result<(Bytes, Vec<[Permit; 2]>), ReviewError> {
        let (mut permits, mut fits) = (Vec::new(), true);
        let room = |arrived: usize| {
            let needed = arrived.saturating_sub(1) / PERMIT_BYTES;
            permits.extend(
                (permits.len()..needed).map_while(|_| self.memory.acquire(peer.remote.ip())),
            );
            fits = permits.len() == needed;
            fits
        };
        let time = Timeouts::default().stall;
        match body::read_while(request.into_body(), MAX_REVIEW_BYTES, time, room).await {
            Ok(bytes) => Ok((bytes, permits)),
            Err(_) if !fits => {
                METRICS.limit_hit("bodies");
                Err(ReviewError::Crowded)
            }
            Err(BodyError::TooLarge) => Err(ReviewError::TooLarge),
            Err(other) => Err(ReviewError::Body(other)),
        }
    }

    async fn review(
        &self,
        request: IncomingRequest,
        peer: &Peer,
        record: &mut Record,
        in_use: &mut Option<InUse>,
    ) -> Result<Judged, ReviewError> {
        let path = request.uri().path().trim_start_matches('/');
        let (stage, token) = path.split_once('/').unwrap_or((path, ""));
        let stage = match (request.method(), stage) {
            // The cap on connections bounds the bodies only while each carries one.
            _ if request.version() >= Version::HTTP_2 => return Err(ReviewError::Route),
            (&Method::POST, "mutate") => Stage::Mutate,
            (&Method::POST, "validate") => Stage::Validate,
            _ => return Err(ReviewError::Route),
        };
        let caller = peer.address.to_str().unwrap_or_default();
        let hold = || peer.connection.used_by(caller);
        *in_use = match self.callers.identify(peer, stage, token) {
            Caller::Unauthenticated => return Err(ReviewError::Client),
            Caller::Anybody => None,
            Caller::ApiServer => {
                peer.connection.vouch_for_address(caller);
                Some(hold())
            }
        };
        record.stage = Some(stage);
        let (bytes, _permits) = self.read(request, peer).await?;
        in_use.get_or_insert_with(hold);
        let mut judge = |review: Review| {
            Span::current().record("uid", &review.uid);
            let (decision, partial) = self.admission.now(|context| {
                record.policy = Some(context.directory.digest);
                (decide(stage, &review, context), context.directory.partial)
            });
            if partial && !review.is_clean_up() {
                let message = "sandgate has not loaded its tenants yet; try again shortly";
                note_decision(record, &review, &Decision::default());
                (record.decision, record.rules) = (Verdict::Deny, vec!["not-ready"]);
                let response =
                    body::json(StatusCode::OK, &ReviewResponse::unavailable(&review.uid, message));
                return Judged { uid: review.uid, response, needs_record: false };
            }
            note_decision(record, &review, &decision);
            if let Some((demand, tenant)) = self.demand.as_ref().zip(decision.tenant.as_ref())
                && tenant.shares_quota
                && (stage, review.operation, record.dry_run)
                    == (Stage::Validate, Operation::Create, false)
                && decision.denials.is_empty()
            {
                demand.note(&tenant.namespace);
            }
            Judged {
                response: body::json(StatusCode::OK, &review.response(&decision)),
                needs_record: decision.denials.is_empty() && !review.is_clean_up(),
                uid: review.uid,
            }
        };
        let mut _own_turn = None;
        if bytes.len() <= LARGE_REVIEW_BYTES {
            let review = Review::parse(&bytes)?;
            if !review.has_shards_to_judge() {
                return Ok(judge(review));
            }
            let queue = self.queues.0.hash_one(&review.namespace) as usize % QUEUES;
            _own_turn = Some(self.queues.1[queue].acquire().await);
        }
        let _turn = self.large_reviews.acquire().await;
        Ok(block_in_place(|| Review::parse(&bytes).map(judge))?)
    }
}

fn note_decision(record: &mut Record, review: &Review, decision: &Decision) {
    record.decision = decision.verdict();
    record.rules = decision.rules().into_iter().map(Rule::id).collect();
    record.tenant = decision.tenant.as_ref().map(|tenant| tenant.name.clone());
    let user = &review.user_info;
    let caller = user.extra.get(SUBJECT_EXTRA).and_then(|subjects| subjects.first());
    let (subject, auth) = match caller.filter(|_| user.username == GATEWAY_USER) {
        Some(subject) => (percent_decode_str(subject).decode_utf8_lossy(), Auth::Gateway),
        None => (user.username.as_str().into(), Auth::Kubernetes),
    };
    (record.subject, record.auth) = (Some((*subject).into()), Some(auth));
    record.operation = Some(review.operation.as_str());
    record.kind = Some(review.kind.kind.as_str().into());
    record.namespace = review.namespace.as_deref().map(Into::into);
    record.name = review.object_name().map(Into::into);
    record.request_id = Some(review.uid.as_str().into());
    record.patch = Stamps::of(&decision.patch);
    record.dry_run = review.dry_run == Some(true);
}

fn note_rejected(record: &mut Record, status: StatusCode) {
    record.rules = vec![Rule::NotUnderstood.id()];
    record.status = Some(status.as_u16());
}
