//! The sender's span, which travels with its mail and becomes the parent of the handler's.
//! Without the `tracing` feature it is nothing.

#[cfg(not(feature = "tracing"))]
pub(crate) use disabled::Trace;
#[cfg(feature = "tracing")]
pub(crate) use enabled::Trace;

#[cfg(not(feature = "tracing"))]
mod disabled {
    #[derive(Clone, Default)]
    pub(crate) struct Trace(());

    impl Trace {
        pub(crate) fn current() -> Self {
            Self(())
        }

        pub(crate) fn child(self, _: &str, _: &crate::message::Route) -> Self {
            self
        }

        pub(crate) fn enter(&self) -> Option<()> {
            None
        }

        pub(crate) fn around<F: Future>(&self, future: F) -> F {
            future
        }
    }
}

#[cfg(feature = "tracing")]
mod enabled {
    use std::cell::Cell;
    use std::sync::Arc;

    use tracing::level_filters::LevelFilter;
    use tracing::{Span, dispatcher, info_span};

    use crate::message::{LOG_TOPIC, Route, RouteKind};

    /// A span keeps its ancestors alive, so mail that begets mail for ever must start anew now and then.
    const DEEPEST: u32 = 64;

    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

    /// A span, and how many handlers' spans it is under. Without a subscriber it is one empty word.
    #[derive(Clone, Default)]
    pub(crate) struct Trace(Option<Arc<(Span, u32)>>);

    /// Puts the depth back when the span is left.
    pub(crate) struct Inside<'a> {
        _entered: tracing::span::Entered<'a>,
        outer: u32,
    }

    #[inline]
    fn is_off() -> bool {
        LevelFilter::current() == LevelFilter::OFF
    }

    impl Trace {
        #[inline]
        pub(crate) fn current() -> Self {
            if is_off() { Self(None) } else { Self::of(Span::current(), DEPTH.get()) }
        }

        fn of(span: Span, depth: u32) -> Self {
            Self((!span.is_none()).then(|| Arc::new((span, depth))))
        }

        /// The span for a handler. Where it gets none, and for the log, the sender's goes on.
        #[inline]
        pub(crate) fn child(self, plugin: &str, route: &Route) -> Self {
            if is_off() || route.kind == RouteKind::Topic(LOG_TOPIC) {
                self
            } else {
                self.open(plugin, route.name)
            }
        }

        fn open(self, plugin: &str, route: &str) -> Self {
            let open = |parent: Option<tracing::Id>| info_span!(target: "ek_core", parent: parent, "handle", plugin, route);
            let Some((parent, depth)) = self.0.as_deref() else { return Self::of(open(None), 1) };
            let anew = *depth >= DEEPEST;
            // An id means something only to the subscriber that made it.
            let span = parent.with_subscriber(|(id, its)| {
                dispatcher::with_default(its, || open((!anew).then(|| id.clone())))
            });
            match span.filter(|span| !span.is_disabled()) {
                Some(span) if anew => Self::of(span.follows_from(parent).clone(), 1),
                Some(span) => Self::of(span, depth + 1),
                None if anew => Self(None),
                None => Self::of(parent.clone(), depth + 1),
            }
        }

        /// Enters the span for each poll of the future.
        pub(crate) async fn around<F: Future>(&self, future: F) -> F::Output {
            let mut future = std::pin::pin!(future);
            std::future::poll_fn(|cx| {
                let _inside = self.enter();
                future.as_mut().poll(cx)
            })
            .await
        }

        #[inline]
        pub(crate) fn enter(&self) -> Option<Inside<'_>> {
            let (span, depth) = self.0.as_deref()?;
            Some(Inside { _entered: span.enter(), outer: DEPTH.replace(*depth) })
        }
    }

    impl Drop for Inside<'_> {
        fn drop(&mut self) {
            DEPTH.set(self.outer);
        }
    }
}
