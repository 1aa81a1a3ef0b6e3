//! What the features `tracing` and `latency` put round each handler. Without them it is nothing.

use std::time::Duration;

use super::desk::Desk;

/// How long each of a plugin's handlers has taken, if the engine measures that.
#[derive(Clone, Default)]
pub(crate) struct Timings(
    #[cfg(feature = "latency")]
    Option<std::sync::Arc<[std::sync::Mutex<hdrhistogram::Histogram<u64>>]>>,
);

#[cfg(not(feature = "latency"))]
impl Timings {
    pub(crate) fn of(&self, _: usize) -> Option<[Duration; 3]> {
        None
    }
}

#[cfg(feature = "latency")]
impl Timings {
    pub(crate) fn measured(routes: usize) -> Self {
        let histogram =
            || hdrhistogram::Histogram::new(2).expect("it allows up to 5 digits").into();
        Self(Some(std::iter::repeat_with(histogram).take(routes).collect()))
    }

    /// The median, the 99th percentile and the longest.
    pub(crate) fn of(&self, route: usize) -> Option<[Duration; 3]> {
        let times = crate::base::sync::locked(&self.0.as_ref()?[route]);
        (!times.is_empty())
            .then(|| [0.5, 0.99, 1.0].map(|it| Duration::from_nanos(times.value_at_quantile(it))))
    }
}

/// Lives for one run of a handler.
pub(super) struct Observer {
    #[cfg(feature = "tracing")]
    trace: crate::envelope::Trace,
    #[cfg(feature = "latency")]
    timing: Option<(Timings, u32, std::time::Instant)>,
}

impl Desk {
    #[inline(always)]
    pub(super) fn observe(&mut self) -> Observer {
        #[cfg(feature = "tracing")]
        {
            let parent = std::mem::take(&mut self.envelope.mail.trace);
            self.trace = parent.child(self.context.name(), self.envelope.current());
        }
        Observer {
            #[cfg(feature = "tracing")]
            trace: self.trace.clone(),
            #[cfg(feature = "latency")]
            timing: Some(&self.context.wiring.timings)
                .filter(|it| it.0.is_some())
                .map(|it| (it.clone(), self.envelope.mail.route, std::time::Instant::now())),
        }
    }
}

impl Observer {
    #[inline(always)]
    pub(super) fn call<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        let _inside = self.trace.enter();
        work()
    }

    #[cfg(not(any(feature = "tracing", feature = "latency")))]
    #[inline(always)]
    pub(super) fn watch<F: Future>(self, handler: F) -> F {
        handler
    }

    #[cfg(any(feature = "tracing", feature = "latency"))]
    pub(super) async fn watch<F: Future>(self, handler: F) -> F::Output {
        let mut handler = std::pin::pin!(handler);
        std::future::poll_fn(|cx| self.call(|| handler.as_mut().poll(cx))).await
    }
}

#[cfg(feature = "latency")]
impl Drop for Observer {
    fn drop(&mut self) {
        if let Some((Timings(Some(routes)), route, begun)) = &self.timing {
            let nanos = begun.elapsed().as_nanos() as u64;
            // It grows to fit, so this fails only for more than a century.
            let _ = crate::base::sync::locked(&routes[*route as usize]).record(nanos);
        }
    }
}
