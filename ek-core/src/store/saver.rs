//! Commits states in groups, and holds answers back until the group that they rest on is on disk.
//!
//! One group is being written while the next gathers, so the busier the engine, the larger they are. A group
//! that fails joins the next, so that no change is given up. Its askers are told at once.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::fast::RandomState;

use super::traits::{Store, Write};
use crate::error::{BoxError, Cause, Fault, Undone};
use crate::message::HeldAnswer;
use crate::message::oneshot::Failure;
use crate::runtime::{Spin, Thread};
use crate::sync::{catch_panic, drop_safely, lock, read, write};
use crate::time::{Clock, after};

/// With this many bytes gathered, plugins wait before they take more mail.
const MOST_GATHERED: usize = 32 << 20;
/// What a write is taken to cost, beyond its bytes.
const OVERHEAD: usize = 128;
/// After a failure it rests for this long, and for as long again as the attempt took, so that loads have their turn.
const REST: Duration = Duration::from_millis(20);
/// Then it tries again this soon, or sooner if somebody is waiting.
const RETRY: Duration = Duration::from_secs(1);

/// The plugin's name, and the key.
pub(crate) type RecordId = (Arc<str>, Vec<u8>);
/// `None` deletes.
type Writes = HashMap<RecordId, Option<Vec<u8>>, RandomState>;

pub(crate) struct Saver {
    /// `None` once the engine has closed.
    store: RwLock<Option<Box<dyn Store>>>,
    state: Mutex<State>,
    /// Whether so much is gathered that plugins must wait.
    is_full: AtomicBool,
    clock: Arc<Clock>,
    spin: Spin,
    /// The last group that is on disk, with all before it.
    durable: AtomicU64,
    thread: Mutex<Option<Thread>>,
}

#[derive(Default)]
struct State {
    /// How many groups have been begun. The one that gathers is the next.
    begun: u64,
    gathered: Writes,
    gathered_bytes: usize,
    writing: Arc<Writes>,
    /// By the group that they wait for.
    answers: BTreeMap<u64, Vec<HeldAnswer>>,
    /// The last group that was tried and why that failed, if it did.
    failure: Option<(u64, Fault)>,
    /// Those who wait for a commit to end.
    waiting: Vec<Waker>,
    /// Its thread, while that is asleep.
    sleeper: Option<Waker>,
    is_closed: bool,
}

impl Saver {
    /// `alarm` hears when commits begin to fail, and with `None` when they work again.
    pub(crate) fn start(
        store: Box<dyn Store>,
        alarm: impl Fn(Option<&Fault>) + Send + 'static,
        (clock, spin): (Arc<Clock>, Spin),
        spawn: impl FnOnce(Box<dyn FnOnce() + Send>) -> io::Result<Thread>,
    ) -> io::Result<Arc<Self>> {
        let (state, is_full, durable, thread) = Default::default();
        let store = RwLock::new(Some(store));
        let saver = Arc::new(Self { store, state, is_full, clock, spin, durable, thread });
        let own = saver.clone();
        *lock(&saver.thread) = Some(spawn(Box::new(move || own.run(alarm)))?);
        Ok(saver)
    }

    /// The latest record, and the group that it is on disk with.
    pub(crate) fn load(&self, id: &RecordId) -> Result<(Option<Vec<u8>>, u64), BoxError> {
        let state = lock(&self.state);
        if let Some(record) = state.gathered.get(id) {
            return Ok((record.clone(), state.begun + 1));
        } else if let Some(record) = state.writing.get(id) {
            return Ok((record.clone(), state.begun));
        }
        drop(state);
        Ok((read(&self.store).as_ref().ok_or("the store is closed")?.load(&id.0, &id.1)?, 0))
    }

    /// Returns the group that it will be on disk with.
    pub(crate) fn save(&self, id: RecordId, record: Option<Vec<u8>>) -> u64 {
        let mut state = lock(&self.state);
        let bytes = state.gathered_bytes + size(&record);
        let earlier = state.gathered.insert(id, record);
        self.set_gathered_bytes(&mut state, bytes.saturating_sub(earlier.as_ref().map_or(0, size)));
        let group = state.begun + 1;
        if state.failure.is_none() {
            wake_thread(state);
        }
        group
    }

    #[inline]
    pub(crate) fn is_durable(&self, group: u64) -> bool {
        group <= self.durable.load(Acquire)
    }

    /// Sends the answer once this group is on disk.
    pub(crate) fn hold(&self, group: u64, answer: HeldAnswer) {
        let mut state = lock(&self.state);
        if self.is_durable(group) {
            drop(state);
            return answer.send();
        }
        state.answers.entry(group).or_default().push(answer);
        wake_thread(state);
    }

    fn set_gathered_bytes(&self, state: &mut State, bytes: usize) {
        state.gathered_bytes = bytes;
        if self.is_full.load(Relaxed) != (bytes >= MOST_GATHERED) {
            self.is_full.store(bytes >= MOST_GATHERED, Relaxed);
        }
    }

    /// Waits while too much is gathered.
    pub(crate) fn room(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if !self.is_full.load(Relaxed) {
                return Poll::Ready(());
            }
            let mut state = lock(&self.state);
            if state.gathered_bytes < MOST_GATHERED || state.is_closed {
                return Poll::Ready(());
            }
            state.waiting.push(cx.waker().clone());
            Poll::Pending
        })
    }

    /// Waits until all that has been saved so far is on disk, or has been tried once more.
    pub(crate) fn flush(&self) -> impl Future<Output = Result<(), Undone>> {
        let state = lock(&self.state);
        let last = state.begun + u64::from(!state.gathered.is_empty());
        drop(state);
        poll_fn(move |cx| {
            let mut state = lock(&self.state);
            match &state.failure {
                _ if self.is_durable(last) => return Poll::Ready(Ok(())),
                Some((group, fault)) if *group >= last || state.is_closed => {
                    return Poll::Ready(Err(state.unsaved(fault.clone())));
                }
                _ => state.waiting.push(cx.waker().clone()),
            }
            wake_thread(state);
            Poll::Pending
        })
    }

    /// What a [`flush`](Self::flush) that did not end in time has left.
    pub(crate) fn overdue(&self) -> Undone {
        lock(&self.state).unsaved("the store did not commit in time".to_owned().into())
    }

    /// Ends its thread, and lets go of the store. It waits for that unless a commit is stuck.
    pub(crate) fn close(&self, waits: bool) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        wake_thread(state);
        let thread = lock(&self.thread).take();
        if let Some(thread) = thread.filter(|_| waits) {
            thread.join();
        }
    }

    fn run(&self, alarm: impl Fn(Option<&Fault>)) {
        let mut was_failing = false;
        while let Some((group, writes)) = self.next_group() {
            let begun = self.clock.now();
            let outcome = self.commit(&writes);
            if std::mem::replace(&mut was_failing, outcome.is_err()) != outcome.is_err() {
                alarm(outcome.as_ref().err());
            }
            self.conclude(group, writes, outcome);
            if was_failing {
                self.sleep(Some(REST + (self.clock.now() - begun)), |_| false);
            }
        }
        let store = write(&self.store).take();
        drop_safely(store);
        let mut state = lock(&self.state);
        let (answers, waiting) =
            (std::mem::take(&mut state.answers), std::mem::take(&mut state.waiting));
        drop(state);
        answers
            .into_values()
            .flatten()
            .for_each(|answer| answer.fail(not_saved("the store is closed")));
        waiting.into_iter().for_each(Waker::wake);
    }

    /// Sleeps until it `has_work` or is closed, or for this long.
    fn sleep(&self, longest: Option<Duration>, has_work: impl Fn(&State) -> bool) {
        let deadline = longest.map(|longest| after(self.clock.now(), longest));
        let woken = poll_fn(|cx| {
            let mut state = lock(&self.state);
            if state.is_closed || has_work(&state) {
                return Poll::Ready(());
            }
            state.sleeper = Some(cx.waker().clone());
            Poll::Pending
        });
        self.clock.block_until(self.spin, woken, |_| deadline);
    }

    /// Waits until there is something to commit. `None` once it is closed.
    fn next_group(&self) -> Option<(u64, Arc<Writes>)> {
        let is_wanted = |it: &State| !it.answers.is_empty() || !it.waiting.is_empty();
        self.sleep(Some(RETRY), |state| state.failure.is_none() || is_wanted(state));
        self.sleep(None, |state| !state.gathered.is_empty());
        let mut state = lock(&self.state);
        if state.is_closed {
            return None;
        }
        state.begun += 1;
        state.writing = Arc::new(std::mem::take(&mut state.gathered));
        self.set_gathered_bytes(&mut state, 0);
        Some((state.begun, state.writing.clone()))
    }

    fn commit(&self, writes: &Writes) -> Result<(), Fault> {
        let each = writes.iter().map(|((plugin, key), record)| Write {
            plugin,
            key,
            record: record.as_deref(),
        });
        let mut each: Vec<_> = each.collect();
        // Most stores are faster with neighbours together.
        each.sort_unstable_by_key(|it| (it.plugin, it.key));
        let store = read(&self.store);
        match catch_panic(|| store.as_ref().expect("only this thread takes it").commit(&each)) {
            Ok(outcome) => outcome.map_err(Fault::of),
            Err(panic) => Err(format!("the store panicked: {panic}").into()),
        }
    }

    fn conclude(&self, group: u64, writes: Arc<Writes>, outcome: Result<(), Fault>) {
        let mut state = lock(&self.state);
        state.writing = Arc::default();
        if outcome.is_ok() {
            self.durable.store(group, Release);
        } else {
            let newer = std::mem::replace(&mut state.gathered, Arc::unwrap_or_clone(writes));
            state.gathered.extend(newer);
            let bytes = state.gathered.values().map(size).sum();
            self.set_gathered_bytes(&mut state, bytes);
        }
        state.failure = outcome.clone().err().map(|fault| (group, fault));
        let answers: Vec<_> = state.answers.extract_if(..=group, |_, _| true).collect();
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        for answer in answers.into_iter().flat_map(|(_, answers)| answers) {
            match &outcome {
                Ok(()) => answer.send(),
                Err(fault) => answer.fail(not_saved(&fault.text)),
            }
        }
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl State {
    fn unsaved(&self, Fault { text: reason, source }: Fault) -> Undone {
        let only_writing = self.writing.keys().filter(|id| !self.gathered.contains_key(*id));
        Undone::Unsaved {
            count: (self.gathered.len() + only_writing.count()) as u64,
            reason,
            source,
        }
    }
}

fn wake_thread(mut state: MutexGuard<'_, State>) {
    let sleeper = state.sleeper.take();
    drop(state);
    if let Some(sleeper) = sleeper {
        sleeper.wake();
    }
}

fn size(record: &Option<Vec<u8>>) -> usize {
    OVERHEAD + record.as_ref().map_or(0, Vec::len)
}

fn not_saved(why: &str) -> Failure {
    Failure::Gone(Cause::NotSaved(why.to_owned()))
}
