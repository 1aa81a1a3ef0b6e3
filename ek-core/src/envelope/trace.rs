//! The sender's span, which travels with its mail and becomes the parent of the handler's.

use std::cell::Cell;

use tracing::{Span, dispatcher, info_span};

use super::{Kind, Route};

/// A span keeps its ancestors alive, so mail that begets mail for ever must start anew now and then.
const DEEPEST: u32 = 64;

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

/// A span, and how many handlers' spans it is under.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<(Span, u32)>);

/// Puts the depth back when the span is left.
pub(crate) struct Inside<'a> {
    _entered: tracing::span::Entered<'a>,
    outer: u32,
}

impl Trace {
    #[inline]
    pub(crate) fn current() -> Self {
        let span =
            tracing::level_filters::LevelFilter::current().into_level().map(|_| Span::current());
        Self(span.filter(|span| !span.is_none()).map(|span| (span, DEPTH.get())))
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// The span for a handler. Where it gets none, and for the log, the sender's goes on.
    pub(crate) fn child(self, plugin: &str, route: &Route) -> Self {
        if route.kind == Kind::Topic(super::LOG_TOPIC) {
            return self;
        }
        let open = |parent: Option<tracing::Id>| info_span!(target: "ek_core", parent: parent, "handle", plugin, route = route.name);
        let Some((parent, depth)) = &self.0 else {
            return Self(Some((open(None), 1)).filter(|(span, _)| !span.is_none()));
        };
        let anew = *depth >= DEEPEST;
        // An id means something only to the subscriber that made it.
        let span = parent.with_subscriber(|(id, its)| {
            dispatcher::with_default(its, || open((!anew).then(|| id.clone())))
        });
        match span.filter(|span| !span.is_disabled()) {
            Some(span) if anew => Self(Some((span.follows_from(parent).clone(), 1))),
            Some(span) => Self(Some((span, depth + 1))),
            None if anew => Self(None),
            None => Self(Some((parent.clone(), depth + 1))),
        }
    }

    pub(crate) fn enter(&self) -> Option<Inside<'_>> {
        self.0
            .as_ref()
            .map(|(span, depth)| Inside { _entered: span.enter(), outer: DEPTH.replace(*depth) })
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        DEPTH.set(self.outer);
    }
}
