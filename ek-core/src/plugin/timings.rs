//! How long each of a plugin's handlers has taken. Without the `latency` feature it is nothing.

#[cfg(not(feature = "latency"))]
pub(crate) use disabled::Timings;
#[cfg(feature = "latency")]
pub(crate) use enabled::Timings;

#[cfg(not(feature = "latency"))]
mod disabled {
    use std::time::{Duration, Instant};

    #[derive(Clone)]
    pub(crate) struct Timings(());

    impl Timings {
        pub(crate) fn new(_: bool, _: usize) -> Self {
            Self(())
        }

        pub(crate) fn begin(&self) -> Option<Instant> {
            None
        }

        pub(crate) fn end(&self, _: u32, _: Option<Instant>) {}

        pub(crate) fn of(&self, _: usize) -> Option<[Duration; 3]> {
            None
        }
    }
}

#[cfg(feature = "latency")]
mod enabled {
    use std::sync::{Arc, Mutex};
    use std::time::{Duration, Instant};

    use hdrhistogram::Histogram;

    use crate::sync::lock;

    /// A histogram for each route, if the engine measures.
    #[derive(Clone)]
    pub(crate) struct Timings(Option<Arc<[Mutex<Histogram<u64>>]>>);

    impl Timings {
        pub(crate) fn new(is_measured: bool, routes: usize) -> Self {
            let histogram = |_| Mutex::new(Histogram::new(2).expect("it allows up to 5 digits"));
            Self(is_measured.then(|| (0..routes).map(histogram).collect()))
        }

        #[inline]
        pub(crate) fn begin(&self) -> Option<Instant> {
            self.0.as_ref().map(|_| Instant::now())
        }

        #[inline]
        pub(crate) fn end(&self, route: u32, begun: Option<Instant>) {
            if let (Some(begun), Some(routes)) = (begun, &self.0) {
                // It grows to fit, so this fails only for more than a century.
                let _ = lock(&routes[route as usize]).record(begun.elapsed().as_nanos() as u64);
            }
        }

        /// The median, the 99th percentile and the longest.
        pub(crate) fn of(&self, route: usize) -> Option<[Duration; 3]> {
            let times = lock(&self.0.as_ref()?[route]);
            let at = |quantile| Duration::from_nanos(times.value_at_quantile(quantile));
            (!times.is_empty()).then(|| [0.5, 0.99, 1.0].map(at))
        }
    }
}
