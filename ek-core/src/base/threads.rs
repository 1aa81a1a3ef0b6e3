//! Starts the threads that run users' code, inside a tokio runtime if the feature is on.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

use async_task::Runnable;

use super::sync::locked;

/// Which tokio runtime and tracing subscriber an engine is to use. Empty without the features.
#[derive(Default)]
pub(crate) struct Ambience {
    #[cfg(feature = "tokio")]
    pub(crate) handle: Option<tokio::runtime::Handle>,
    #[cfg(feature = "tracing")]
    subscriber: Option<tracing::Dispatch>,
}

impl Ambience {
    /// Adopts the runtime that this thread is in, unless one was chosen. A current-thread runtime
    /// is passed over: its timers stand still whenever the application blocks.
    pub(crate) fn capture(&mut self) {
        #[cfg(feature = "tracing")]
        {
            self.subscriber = self.subscriber.take().or_else(subscriber);
        }
        #[cfg(feature = "tokio")]
        if self.handle.is_none() {
            use tokio::runtime::{Handle, RuntimeFlavor};
            let current = Handle::try_current().ok();
            self.handle = current.filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        }
    }
}

/// Starts a named thread. The body is boxed, so that std's machinery is compiled once.
pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.to_owned()).spawn(Box::new(body) as Box<dyn FnOnce() + Send>)
}

/// This thread's subscriber, if it has one.
#[cfg(feature = "tracing")]
pub(crate) fn subscriber() -> Option<tracing::Dispatch> {
    tracing::dispatcher::get_default(|it| {
        (!it.is::<tracing::subscriber::NoSubscriber>()).then(|| it.clone())
    })
}

pub(crate) struct Threads {
    #[cfg(feature = "tracing")]
    subscriber: Option<tracing::Dispatch>,
    #[cfg(feature = "tokio")]
    handle: tokio::runtime::Handle,
    #[cfg(feature = "tokio")]
    own: Mutex<Option<tokio::runtime::Runtime>>,
}

impl Threads {
    #[cfg_attr(not(any(feature = "tokio", feature = "tracing")), expect(unused_variables))]
    pub(crate) fn new(ambience: Ambience) -> io::Result<Self> {
        #[cfg(feature = "tokio")]
        let (handle, own) = match ambience.handle {
            Some(handle) => (handle, None),
            None => {
                let mut builder = tokio::runtime::Builder::new_multi_thread();
                let runtime =
                    builder.worker_threads(1).thread_name("ek-tokio").enable_all().build()?;
                (runtime.handle().clone(), Some(runtime))
            }
        };
        Ok(Self {
            #[cfg(feature = "tracing")]
            subscriber: ambience.subscriber,
            #[cfg(feature = "tokio")]
            handle,
            #[cfg(feature = "tokio")]
            own: own.into(),
        })
    }

    pub(crate) fn spawn(
        &self,
        name: String,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        #[cfg(feature = "tokio")]
        let handle = self.handle.clone();
        #[cfg(feature = "tracing")]
        let subscriber = self.subscriber.clone();
        spawn(&name, move || {
            #[cfg(feature = "tracing")]
            let _subscribed = subscriber.as_ref().map(tracing::dispatcher::set_default);
            #[cfg(feature = "tokio")]
            let _inside = handle.enter();
            body();
        })
    }

    /// Stops the runtime, if it is our own.
    pub(crate) fn retire(&self) {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = locked(&self.own).take() {
            runtime.shutdown_background();
        }
    }
}

/// Runs blocking work on a thread of its own, for a caller that must not block. If the system has
/// no thread to give, the work is done here after all.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let builder = async_task::Builder::new().propagate_panic(true);
    let (job, result) = builder.spawn(|()| async { work() }, |_| {});
    let [theirs, ours] = Errand::share(job);
    if spawn("ek-blocking", move || _ = theirs.take().map(Runnable::run)).is_err() {
        ours.take().map(Runnable::run);
    }
    result.await
}

/// Work for a new thread, which stays with its spawner if the system has no thread to give.
pub(crate) struct Errand<T>(Arc<Mutex<Option<T>>>);

impl<T> Errand<T> {
    pub(crate) fn share(work: T) -> [Self; 2] {
        let work = Arc::new(Mutex::new(Some(work)));
        [Self(work.clone()), Self(work)]
    }

    pub(crate) fn take(self) -> Option<T> {
        locked(&self.0).take()
    }
}
