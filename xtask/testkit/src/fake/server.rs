//! The simulated server, as a test sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use pool_core::Config;
use tokio::time::Instant;

use super::driver::FakeSorter;
use super::script::{Act, Script, Step};
use super::session::Backend;

/// The live servers, by the database name in their URLs.
static SERVERS: Mutex<BTreeMap<String, Arc<Mutex<World>>>> = Mutex::new(BTreeMap::new());

pub(super) fn find(name: &str) -> Option<Arc<Mutex<World>>> {
    SERVERS.lock().get(name).cloned()
}

/// A step that the server was asked for.
#[derive(Debug, Clone)]
pub struct Request {
    /// What was asked.
    pub step: Step,
    /// The session's number. They count the connects, from 0.
    pub session: usize,
    /// The SQL, or nothing.
    pub sql: String,
    /// When it began.
    pub at: Instant,
}

/// All of one server's state.
#[derive(Default)]
pub(super) struct World {
    script: Script,
    requests: Vec<Request>,
    /// The sessions whose sockets the client has not closed, those still connecting among them.
    pub(super) backends: BTreeMap<usize, Backend>,
    pub(super) connects: usize,
    pub(super) read_only: bool,
    pub(super) max_active: Option<usize>,
    pub(super) broken_rules: Vec<String>,
}

impl World {
    pub(super) fn request(&mut self, step: Step, session: usize, sql: &str) -> Act {
        self.requests.push(Request { step, session, sql: sql.to_owned(), at: Instant::now() });
        self.script.next(step)
    }
}

/// A simulated server. Dropping it panics if a pool has broken a lending rule on it.
pub struct Server {
    name: String,
    world: Arc<Mutex<World>>,
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Server {
    /// A server on which everything succeeds at once.
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let server =
            Self { name: format!("fake{}", NEXT.fetch_add(1, Relaxed)), world: Arc::default() };
        SERVERS.lock().insert(server.name.clone(), server.world.clone());
        server
    }

    /// The URL by which the fake driver finds it.
    pub fn url(&self) -> String {
        format!("fake:{}", self.name)
    }

    /// The default settings, with no filters and a sorter for [`sqlstate`](super::sqlstate).
    pub fn config(&self) -> Config {
        Config::new(self.url()).sorter(FakeSorter).filters("").skip_auto_load(true)
    }

    /// Scripts the next `step` that has not been scripted yet.
    pub fn once(&self, step: Step, act: Act) {
        self.world.lock().script.once.entry(step).or_default().push_back(act);
    }

    /// Scripts every `step` that [`once`](Self::once) has not.
    pub fn always(&self, step: Step, act: Act) {
        self.world.lock().script.always.insert(step, act);
    }

    /// Has `choose` decide each step that is not scripted.
    pub fn otherwise(&self, choose: impl FnMut(Step) -> Act + Send + 'static) {
        self.world.lock().script.otherwise = Some(Box::new(choose));
    }

    /// Forgets the script. What hangs already hangs on.
    pub fn heal(&self) {
        self.world.lock().script = Script::default();
    }

    /// Ends every session. Unless they are `told`, clients find out at their next request.
    pub fn kill_sessions(&self, told: bool) {
        self.world.lock().backends.values_mut().for_each(|backend| backend.kill(told));
    }

    /// Sets the answer to [`Step::AskReadOnly`].
    pub fn set_read_only(&self, read_only: bool) {
        self.world.lock().read_only = read_only;
    }

    /// Holds pools to this many sessions in place of their first `max_active`, as after a resize.
    pub fn set_max_active(&self, max_active: usize) {
        self.world.lock().max_active = Some(max_active);
    }

    /// The sessions that clients have not closed, connects under way included.
    pub fn sessions(&self) -> usize {
        self.world.lock().backends.len()
    }

    /// Each time that `step` has begun, oldest first.
    pub fn requests(&self, step: Step) -> Vec<Request> {
        self.world.lock().requests.iter().filter(|request| request.step == step).cloned().collect()
    }

    /// How often `step` has begun.
    pub fn count(&self, step: Step) -> usize {
        self.requests(step).len()
    }

    /// The SQL of each [`Step::Statement`], oldest first.
    pub fn statements(&self) -> Vec<String> {
        self.requests(Step::Statement).into_iter().map(|request| request.sql).collect()
    }

    /// Takes the list of the rules that have been broken, which then no longer fail the test.
    pub fn take_broken_rules(&self) -> Vec<String> {
        std::mem::take(&mut self.world.lock().broken_rules)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        SERVERS.lock().remove(&self.name);
        let broken = self.take_broken_rules();
        assert!(broken.is_empty() || std::thread::panicking(), "broken rules: {broken:#?}");
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.name).finish_non_exhaustive()
    }
}
