//! What generated code says about `inline` requests, and the compile-time checks on them.

use crate::message::{Inline, Route};

/// A request that is marked `inline`, in a plugin or in a service.
pub struct InlineMethod {
    /// The name of its route.
    pub name: &'static str,
    /// Whether it takes `ctx`.
    pub takes_ctx: bool,
    /// Whether it takes a `Reply`.
    pub answers_later: bool,
}

/// Marks the routes of `methods`. A provider's own methods have the last word on `ctx`, so
/// `provided` has the name of each, and whether it takes that.
pub fn with_inline(
    mut routes: Vec<Route>,
    methods: &[InlineMethod],
    provided: &[(&str, bool)],
) -> Vec<Route> {
    for route in &mut routes {
        if let Some(method) = methods.iter().find(|method| method.name == route.name) {
            let own = provided.iter().find(|(name, _)| *name == route.name);
            let takes_ctx = own.map_or(method.takes_ctx, |&(_, takes_ctx)| takes_ctx);
            route.inline =
                Some(Inline { is_leaf: !takes_ctx, answers_later: method.answers_later });
        }
    }
    routes
}

/// Whether one of `methods` has this name.
pub const fn is_inline(methods: &[InlineMethod], name: &str) -> bool {
    match methods {
        [] => false,
        [first, rest @ ..] => same(first.name.as_bytes(), name.as_bytes()) || is_inline(rest, name),
    }
}

/// `==`, which is not `const`.
const fn same(left: &[u8], right: &[u8]) -> bool {
    let mut at = 0;
    while at < left.len() && at < right.len() && left[at] == right[at] {
        at += 1;
    }
    at == left.len() && at == right.len()
}

/// Implemented by `#[plugin]`, unless it pins the plugin to a thread.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is pinned to a thread, so it cannot have an `inline` request",
    label = "an `inline` handler runs on its asker's thread",
    note = "remove `inline`, or the plugin's `thread`, group or `per_core`"
)]
pub trait Unpinned {}

/// Compiles if `P` can run on any thread.
pub const fn can_move<P: Unpinned + Send>() {}
