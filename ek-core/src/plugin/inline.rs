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

/// A method of a service, as one provider has written it.
pub struct ProvidedMethod {
    /// The name of its route.
    pub name: &'static str,
    /// Whether it takes `ctx`.
    pub takes_ctx: bool,
    /// Whether it takes a `Reply` where the contract returns the answer, or the other way round.
    pub has_other_form: bool,
}

/// Marks the routes of `methods`. Those that a provider has written, which are in `provided`, have
/// the last word on `ctx` and on `Reply`.
pub fn with_inline(
    mut routes: Vec<Route>,
    methods: &[InlineMethod],
    provided: &[ProvidedMethod],
) -> Vec<Route> {
    for route in &mut routes {
        if let Some(method) = methods.iter().find(|method| method.name == route.name) {
            let own = provided.iter().find(|own| own.name == route.name);
            let takes_ctx = own.map_or(method.takes_ctx, |own| own.takes_ctx);
            let has_other_form = own.is_some_and(|own| own.has_other_form);
            let answers_later = method.answers_later != has_other_form;
            route.inline = Some(Inline { is_leaf: !takes_ctx, answers_later });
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
