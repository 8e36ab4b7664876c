//! Bounds a listener's connections in number and in memory, without letting anybody lock others out.
//!
//! A connection is safe only while it serves an authenticated request. At any other time it stands in
//! a ledger, under its address or under the last caller that it served. When room runs out, the holder
//! that has most there loses its oldest. So a flood displaces itself.
//!
//! Memory comes back only when the loser's tasks have run. Until it has, the others wait.

use std::{
    collections::HashMap,
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{addresses::network, ledger::Ledger};
use crate::metrics::METRICS;

const UNAUTHENTICATED_BYTES: usize = 48 << 20;
const IDLE_BYTES: usize = 128 << 20;

/// What connections that have given way or closed may still hold before the others wait for them.
const LEAVING_BYTES: usize = 8 << 20;

/// What a connection costs before its buffers grow. Growth is counted in halves of this.
const BASE_BYTES: usize = 32 << 10;

/// How large its buffers get, and how much more an HTTP/2 caller can send before a body is read.
const BUFFER_BYTES: usize = 128 << 10;
const WINDOW_BYTES: usize = 1 << 20;

/// What h2 keeps for good of each stream that was open beside others.
const STREAM_BYTES: usize = 3 << 9;

const MOST_VOUCHED: usize = 1024;
const COMPLAINTS: Duration = Duration::from_secs(10);

pub struct Connections {
    listener: &'static str,
    total: usize,
    per_address: usize,
    gauge: Gauge,
    books: Mutex<Books>,
}

struct Books {
    open: usize,
    by_address: HashMap<IpAddr, usize>,
    unauthenticated: Ledger<IpAddr, CancellationToken>,
    idle: Ledger<String, CancellationToken>,
    /// The bytes of all that are not in use, whether or not they still stand in a ledger.
    held: usize,
    waiting: Vec<Waker>,
    /// Addresses whose new connections count as that caller's from the start.
    vouched: HashMap<IpAddr, String>,
    tickets: u64,
    complained: Option<Instant>,
}

impl Books {
    fn has_room(&self) -> bool {
        self.held - self.unauthenticated.bytes - self.idle.bytes <= LEAVING_BYTES
    }
}

pub struct Connection {
    all: Arc<Connections>,
    address: IpAddr,
    /// Cancelled when it has to give way.
    evicted: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last caller that it served.
    caller: Option<String>,
    /// How many authenticated requests it is serving.
    uses: usize,
    closed: bool,
    /// Read and written since it last had no request, and the most that this has been.
    moved: usize,
    grown: usize,
    /// The heads of its requests.
    heads: usize,
    /// How many requests it has, and the most that it has had.
    requests: usize,
    most_requests: usize,
    /// What its HTTP/2 frames cost beyond their bytes.
    decoded: usize,
    /// Its part of [`Books::held`].
    held: usize,
    /// Its ticket in a ledger.
    ticket: Option<u64>,
}

impl State {
    fn cost(&self) -> usize {
        let most = BUFFER_BYTES + if self.heads > 0 { WINDOW_BYTES } else { 0 };
        let http2 = self.decoded + self.most_requests * STREAM_BYTES;
        let growth = self.moved.min(most).max(self.grown) + self.heads + http2;
        match (self.uses, self.closed) {
            (0, false) => BASE_BYTES + growth - growth % (BASE_BYTES / 2),
            (0, true) => self.heads,
            _ => 0,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub fn new(listener: &'static str, total: u32, per_address: u32) -> Arc<Self> {
        let books = Books {
            open: 0,
            by_address: HashMap::new(),
            unauthenticated: Ledger::new(),
            idle: Ledger::new(),
            held: 0,
            waiting: Vec::new(),
            vouched: HashMap::new(),
            tickets: 0,
            complained: None,
        };
        Arc::new(Self {
            listener,
            total: total as usize,
            per_address: per_address as usize,
            gauge: METRICS.connections.get_or_create(&[("listener", listener)]).clone(),
            books: Mutex::new(books),
        })
    }

    /// `None` if there is no room, and all that could make some are in use.
    pub fn admit(self: &Arc<Self>, address: IpAddr) -> Option<ConnectionPermit> {
        let (address, mut guard) = (network(address), lock(&self.books));
        let books = &mut *guard;
        let own = books.by_address.get(&address).is_some_and(|own| *own >= self.per_address);
        if own || books.open >= self.total {
            let (unauthenticated, room) = match own {
                true => (books.unauthenticated.entries_of(&address), self.per_address),
                false => (books.unauthenticated.entries, self.total),
            };
            // New callers need a part of the room, or each would displace the one before it.
            let idle = (unauthenticated * 4 < room).then(|| books.idle.evict()).flatten();
            let evicted = idle.or_else(|| match own {
                true => books.unauthenticated.evict_from(&address),
                false => books.unauthenticated.evict(),
            });
            self.complain(books);
            evicted?.cancel();
        }
        books.open += 1;
        *books.by_address.entry(address).or_default() += 1;
        let state = State { caller: books.vouched.get(&address).cloned(), ..State::default() };
        drop(guard);
        self.gauge.inc();
        let (evicted, state) = (CancellationToken::new(), Mutex::new(state));
        let connection = Arc::new(Connection { all: self.clone(), address, evicted, state });
        connection.update(|_| {});
        Some(ConnectionPermit(connection))
    }

    fn keep_budgets(&self, books: &mut Books) {
        while let Some(evicted) = match () {
            () if books.unauthenticated.bytes > UNAUTHENTICATED_BYTES => {
                books.unauthenticated.evict()
            }
            () if books.idle.bytes > IDLE_BYTES => books.idle.evict(),
            () => None,
        } {
            evicted.cancel();
            self.complain(books);
        }
    }

    fn complain(&self, books: &mut Books) {
        METRICS.limit_hit("connections");
        if books.complained.is_none_or(|last| last.elapsed() > COMPLAINTS) {
            books.complained = Some(Instant::now());
            let (open, unauthenticated) = (books.open, books.unauthenticated.entries);
            let (most, most_per_address) = (self.total, self.per_address);
            warn!(
                open,
                unauthenticated,
                most,
                most_per_address,
                "the {} is full, in all, for one address or in bytes, and closes connections",
                self.listener
            );
        }
    }
}

impl Connection {
    /// Runs `serving` to its end, unless the connection has to give way first.
    pub async fn run<F: Future>(&self, mut serving: Pin<&mut F>) -> Option<F::Output> {
        let mut evicted = pin!(self.evicted.cancelled());
        poll_fn(|context| {
            if evicted.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            ready!(self.poll_room(context));
            serving.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// One that is in use never waits.
    fn poll_room(&self, context: &Context<'_>) -> Poll<()> {
        if lock(&self.state).uses > 0 {
            return Poll::Ready(());
        }
        let mut books = lock(&self.all.books);
        if books.has_room() {
            return Poll::Ready(());
        }
        books.waiting.push(context.waker().clone());
        Poll::Pending
    }

    pub fn moved(&self, bytes: usize) {
        self.update(|state| state.moved = state.moved.saturating_add(bytes));
    }

    pub fn decoded(&self, bytes: usize) {
        self.update(|state| state.decoded = bytes);
    }

    /// Counts a request's head until the guard is dropped.
    pub fn holding(self: &Arc<Self>, bytes: usize) -> impl Send + Sync + use<> {
        self.update(|state| {
            (state.heads, state.requests) = (state.heads + bytes, state.requests + 1);
            state.most_requests = state.most_requests.max(state.requests);
        });
        scopeguard::guard(self.clone(), move |connection| {
            connection.update(|state| {
                (state.heads, state.requests) = (state.heads - bytes, state.requests - 1);
                if state.heads == 0 {
                    state.grown =
                        state.grown.max(std::mem::take(&mut state.moved).min(BUFFER_BYTES));
                }
            });
        })
    }

    /// Keeps it from giving way until the guard is dropped. After that it counts as this caller's.
    pub fn used_by(self: &Arc<Self>, caller: &str) -> InUse {
        self.update(|state| state.uses += 1);
        lock(&self.state).caller = Some(caller.into());
        InUse(self.clone())
    }

    /// For an address that is one caller's alone. Unauthenticated clients then cannot displace its new connections.
    pub fn vouch_for_address(&self, caller: &str) {
        let vouched = &mut lock(&self.all.books).vouched;
        if vouched.len() > MOST_VOUCHED {
            vouched.clear();
        }
        vouched.insert(self.address, caller.into());
    }

    /// Makes its entry in the ledgers agree with the changed state.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let cost = state.cost();
        if cost == state.held && !state.closed {
            return;
        }
        let mut books = lock(&self.all.books);
        books.held = books.held - std::mem::replace(&mut state.held, cost) + cost;
        let earlier = state.ticket.take();
        earlier.into_iter().for_each(|ticket| match &state.caller {
            Some(caller) => drop(books.idle.remove(caller, ticket)),
            None => drop(books.unauthenticated.remove(&self.address, ticket)),
        });
        if cost > 0 && !state.closed && !self.evicted.is_cancelled() {
            books.tickets += 1;
            let (ticket, entry) = (earlier.unwrap_or(books.tickets), self.evicted.clone());
            match &state.caller {
                Some(caller) => books.idle.insert(caller, ticket, cost, entry),
                None => books.unauthenticated.insert(&self.address, ticket, cost, entry),
            }
            state.ticket = Some(ticket);
            self.all.keep_budgets(&mut books);
        }
        if books.has_room() {
            books.waiting.drain(..).for_each(Waker::wake);
        }
    }
}

pub struct InUse(Arc<Connection>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.update(|state| state.uses -= 1);
    }
}

/// Belongs with the socket, which a request can outlive.
pub struct ConnectionPermit(pub Arc<Connection>);

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let Connection { all, address, .. } = &*self.0;
        self.0.update(|state| state.closed = true);
        all.gauge.dec();
        let mut books = lock(&all.books);
        books.open -= 1;
        if books.by_address.get_mut(address).is_some_and(|count| {
            *count -= 1;
            *count == 0
        }) {
            books.by_address.remove(address);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn from(all: &Arc<Connections>, host: u16) -> ConnectionPermit {
        let [high, low] = host.to_be_bytes();
        all.admit([10, 0, high, low].into()).unwrap()
    }

    fn alive(connections: &[ConnectionPermit]) -> usize {
        connections.iter().filter(|permit| !permit.0.evicted.is_cancelled()).count()
    }

    #[test]
    fn a_flood_displaces_itself_and_stays_within_its_bytes() {
        let all = Connections::new("test", 30_000, 15_000);
        let early = [from(&all, 1)];
        let flood = Vec::from_iter((0..5000).map(|number| {
            let connection = from(&all, 2 + number % 50);
            connection.0.moved(64 << 10);
            connection
        }));
        assert_eq!((alive(&early), alive(&flood)), (1, UNAUTHENTICATED_BYTES / (96 << 10) - 1));
        drop((early, flood));
        let books = lock(&all.books);
        assert_eq!((books.open, books.held, books.by_address.len()), (0, 0, 0));
    }

    #[test]
    fn the_others_wait_until_those_that_gave_way_have_freed_their_requests() {
        let all = Connections::new("test", 8, 8);
        let [flood, waiting, busy] = [1, 2, 3].map(|host| from(&all, host));
        let _in_use = busy.0.used_by("a");
        let run = |permit: &ConnectionPermit| permit.0.run(pin!(async {})).now_or_never();
        let requests = flood.0.holding(UNAUTHENTICATED_BYTES);
        assert_eq!([&flood, &waiting, &busy].map(run), [Some(None), None, Some(Some(()))]);
        drop(flood);
        assert_eq!(run(&waiting), None);
        drop(requests);
        assert!(lock(&all.books).waiting.is_empty());
        assert_eq!(run(&waiting), Some(Some(())));
    }

    #[test]
    fn many_addresses_do_not_displace_one_that_is_vouched_for() {
        let all = Connections::new("test", 4096, 2048);
        from(&all, 1).0.vouch_for_address("api server");
        let dialling = [1, 1, 2, 2].map(|host| from(&all, host));
        let flood = Vec::from_iter((3..5000).map(|host| from(&all, host)));
        assert_eq!([alive(&dialling[..2]), alive(&dialling[2..]), alive(&flood)], [2, 0, 1536]);
    }

    #[test]
    fn a_callers_idle_connections_give_way_before_anothers_and_none_in_use_does() {
        let all = Connections::new("test", 8, 8);
        let idle = |caller| {
            let connection = from(&all, 1);
            drop(connection.0.used_by(caller));
            connection
        };
        let (modest, busy) = ([idle("modest")], [idle("greedy")]);
        let _in_use = busy[0].0.used_by("greedy");
        let hoard = Vec::from_iter((0..20).map(|_| idle("greedy")));
        let newcomers = [from(&all, 1), from(&all, 1)];
        assert_eq!([alive(&modest), alive(&busy), alive(&hoard), alive(&newcomers)], [1, 1, 4, 2]);
    }
}
