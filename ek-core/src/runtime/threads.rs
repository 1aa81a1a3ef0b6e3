//! Starts threads. Those that run users' code have a large stack, and are inside the engine's tokio
//! runtime and tracing subscriber if those features are on.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::thread::{Builder, JoinHandle};

use crate::sync::lock;

/// In a debug build a plugin's state is copied several times on its way into its box, so whatever
/// fits on an ordinary thread's 2 MiB needs more here. Only the pages that are touched take memory.
pub(super) const STACK_SIZE: usize = 16 << 20;

type Body = Box<dyn FnOnce() + Send>;

/// Starts a thread for an executor.
pub(crate) type StartThread = Arc<dyn Fn(Body) -> io::Result<Thread> + Send + Sync>;

/// A thread that has been started. Dropping this detaches it.
pub(crate) struct Thread(Option<JoinHandle<()>>);

impl Thread {
    /// Stands for what runs like a thread in a model or a simulation, and needs no joining.
    #[cfg(any(test, feature = "simulation"))]
    pub(crate) fn modelled() -> Self {
        Self(None)
    }

    pub(crate) fn join(self) {
        if let Some(thread) = self.0 {
            // The panic hook has reported any panic.
            let _ = thread.join();
        }
    }

    pub(super) fn is_current(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.thread().id() == std::thread::current().id())
    }
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}

fn start(builder: Builder, name: &str, body: Body) -> io::Result<Thread> {
    Ok(Thread(Some(builder.name(name.to_owned()).spawn(body)?)))
}

/// Starts a thread for the engine's own work.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    start(Builder::new(), name, Box::new(body))
}

/// [`spawn`], for a thread whose timeouts must be on time.
pub(crate) fn spawn_precise(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<Thread> {
    spawn(name, move || {
        ek_reactor::__host::make_timeouts_precise();
        body();
    })
}

/// Has `spawn` start a thread that does `run` with `work`. If it cannot, `work` is given back.
pub(crate) fn try_spawn<W: Send + 'static>(
    spawn: impl FnOnce(Body) -> io::Result<Thread>,
    work: W,
    run: impl FnOnce(W) + Send + 'static,
) -> Result<Thread, (io::Error, W)> {
    let kept = Arc::new(Mutex::new(Some(work)));
    let handed = kept.clone();
    let take = |work: &Mutex<Option<W>>| lock(work).take().expect("only one side takes it");
    spawn(Box::new(move || run(take(&handed)))).map_err(|error| (error, take(&kept)))
}

/// Runs blocking work on a thread of its own, for a caller that must not block. If the system has
/// no thread to give, the work is done here after all.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = Arc::new(Mutex::new((None, Waker::noop().clone())));
    let shared = outcome.clone();
    let started = try_spawn(
        |body| start(Builder::new().stack_size(STACK_SIZE), "ek-blocking", body),
        work,
        move |work| {
            let result = catch_unwind(AssertUnwindSafe(work));
            let (_, waker) =
                std::mem::replace(&mut *lock(&shared), (Some(result), Waker::noop().clone()));
            waker.wake();
        },
    );
    if let Err((_, work)) = started {
        return work();
    }
    let result = poll_fn(|cx| {
        let (result, waker) = &mut *lock(&outcome);
        waker.clone_from(cx.waker());
        result.take().map_or(Poll::Pending, Poll::Ready)
    });
    result.await.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Which tokio runtime and tracing subscriber an engine is to use. It is empty without the features.
#[derive(Default)]
pub(crate) struct Environment {
    #[cfg(feature = "tokio")]
    pub(crate) runtime: Option<tokio::runtime::Handle>,
    #[cfg(feature = "tracing")]
    subscriber: Option<tracing::Dispatch>,
    /// A simulation's runtime is its own. It has no timers or sockets, and nothing runs its tasks.
    #[cfg(feature = "tokio")]
    pub(crate) is_simulation: bool,
}

impl Environment {
    /// Adopts what this thread is in, unless something has been chosen. A current-thread runtime is
    /// passed over, since its timers stand still whenever the application blocks.
    pub(crate) fn capture(&mut self) {
        #[cfg(feature = "tracing")]
        if self.subscriber.is_none() {
            self.subscriber = subscriber();
        }
        #[cfg(feature = "tokio")]
        if self.runtime.is_none() {
            use tokio::runtime::{Handle, RuntimeFlavor};
            let current = Handle::try_current().ok();
            self.runtime = current.filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        }
    }
}

/// This thread's subscriber, if it has one.
#[cfg(feature = "tracing")]
pub(crate) fn subscriber() -> Option<tracing::Dispatch> {
    tracing::dispatcher::get_default(|it| {
        (!it.is::<tracing::subscriber::NoSubscriber>()).then(|| it.clone())
    })
}

/// Starts one engine's threads for users' code.
pub(crate) struct Spawner {
    #[cfg_attr(not(any(feature = "tokio", feature = "tracing")), expect(dead_code))]
    environment: Environment,
    /// The runtime that the engine started, if it was given none.
    #[cfg(feature = "tokio")]
    own_runtime: Mutex<Option<tokio::runtime::Runtime>>,
}

impl Spawner {
    #[cfg(not(feature = "tokio"))]
    pub(crate) fn new(environment: Environment) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { environment }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn new(mut environment: Environment) -> io::Result<Arc<Self>> {
        let mut own_runtime = None;
        if environment.runtime.is_none() || environment.is_simulation {
            use tokio::runtime::Builder;
            let mut builder = Builder::new_current_thread();
            if !environment.is_simulation {
                builder = Builder::new_multi_thread();
                builder.worker_threads(1).thread_name("ek-tokio").enable_all();
            }
            // tokio panics if it cannot start the thread.
            let runtime =
                crate::sync::catch_panic(|| builder.build()).map_err(io::Error::other)??;
            environment.runtime = Some(runtime.handle().clone());
            own_runtime = Some(runtime);
        }
        Ok(Arc::new(Self { environment, own_runtime: Mutex::new(own_runtime) }))
    }

    pub(crate) fn spawn(self: &Arc<Self>, name: &str, body: Body) -> io::Result<Thread> {
        let asked_for = std::env::var("RUST_MIN_STACK").ok().and_then(|size| size.parse().ok());
        let builder = Builder::new().stack_size(STACK_SIZE.max(asked_for.unwrap_or(0)));
        let spawner = self.clone();
        start(builder, name, Box::new(move || spawner.enter(body)))
    }

    /// Does `work` inside the engine's environment.
    #[inline]
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        let _subscribed =
            self.environment.subscriber.as_ref().map(tracing::dispatcher::set_default);
        #[cfg(feature = "tokio")]
        let _inside = self.environment.runtime.as_ref().map(tokio::runtime::Handle::enter);
        work()
    }

    /// Whether a task has been spawned on a simulation's runtime.
    #[cfg(feature = "simulation")]
    #[inline]
    pub(super) fn has_stranded_tasks(&self) -> bool {
        #[cfg(feature = "tokio")]
        if let Environment { is_simulation: true, runtime: Some(runtime), .. } = &self.environment {
            return runtime.metrics().num_alive_tasks() > 0;
        }
        false
    }

    /// [`enter`](Self::enter), for a thread that may be in the middle of a task of tokio's. What that has left
    /// of its budget must not decide when `work` has to wait.
    #[cfg(feature = "simulation")]
    #[inline]
    pub(super) fn enter_afresh<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tokio")]
        let work = || {
            let unconstrained = tokio::task::unconstrained(async { work() });
            futures_util::FutureExt::now_or_never(unconstrained).expect("it does not await")
        };
        self.enter(work)
    }

    /// Stops the runtime, if it is our own.
    pub(crate) fn close(&self) {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = lock(&self.own_runtime).take() {
            runtime.shutdown_background();
        }
    }
}
