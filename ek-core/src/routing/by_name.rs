//! Turns `"risk.reserve"` and a type into a route, or into an error that says what would fit.

use std::mem::discriminant;
use std::sync::Arc;

use super::address::Address;
use super::directory::Directory;
use crate::error::{Cause, SendError, escaped};
use crate::message::{Route, RouteKind, TypeTag};
use crate::sync::Handle;

/// What a sender by name has said.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    /// `"plugin.route"`, or `"plugin"`.
    pub(crate) target: &'a str,
    /// A request or a notice.
    pub(crate) kind: RouteKind,
    pub(crate) payload: TypeTag,
    /// `None` if any will do.
    pub(crate) reply: Option<TypeTag>,
}

impl Directory {
    pub(super) fn resolve(&self, query: &Query<'_>) -> Result<(Handle<Address>, u32), SendError> {
        let (plugin, route) = query.split();
        let address =
            self.find(plugin, Handle::new).ok_or_else(|| query.gone(Cause::UnknownName))?;
        if address.keys.is_some() {
            let routes = "a key, which only its stub can give".to_owned();
            return Err(SendError::UnknownRoute {
                target: escaped(query.target).to_string(),
                routes,
            });
        }
        let index = query.choose(&address.routes, route)?;
        Ok((address, index))
    }
}

impl Query<'_> {
    pub(super) fn split(&self) -> (&str, Option<&str>) {
        // Names are short, so this is quicker than `split_once`.
        match self.target.bytes().position(|byte| byte == b'.') {
            Some(dot) => (&self.target[..dot], Some(&self.target[dot + 1..])),
            None => (self.target, None),
        }
    }

    #[cold]
    pub(super) fn gone(&self, cause: Cause) -> SendError {
        SendError::TargetGone { target: escaped(self.split().0).to_string(), cause }
    }

    #[inline]
    fn is_named(&self, route: &Route, name: Option<&str>) -> bool {
        name.is_none_or(|name| name == route.name)
            && discriminant(&route.kind) == discriminant(&self.kind)
    }

    fn choose(&self, routes: &Arc<[Route]>, name: Option<&str>) -> Result<u32, SendError> {
        let mut fitting = (0..)
            .zip(routes.iter())
            .filter(|(_, route)| route.payload.id == self.payload.id && self.is_named(route, name));
        match (fitting.next(), fitting.next()) {
            (Some((index, route)), None) => match self.reply {
                Some(reply) if reply.id != route.reply.id => {
                    Err(self.invalid(format!("replies of {}", route.reply.name), reply))
                }
                _ => Ok(index),
            },
            (first, _) => Err(self.explain(routes, name, first.is_some())),
        }
    }

    #[cold]
    fn explain(&self, routes: &[Route], name: Option<&str>, several_fit: bool) -> SendError {
        let named: Vec<_> = routes.iter().filter(|route| self.is_named(route, name)).collect();
        match named.first().filter(|_| !several_fit) {
            Some(route) if name.is_some() => {
                self.invalid(route.payload.name.to_owned(), self.payload)
            }
            Some(_) => self.invalid(format!("[{}]", listed(named)), self.payload),
            None => SendError::UnknownRoute {
                target: escaped(self.target).to_string(),
                routes: listed(routes.iter().filter(|route| route.is_direct())),
            },
        }
    }

    #[cold]
    fn invalid(&self, expected: String, found: TypeTag) -> SendError {
        let target = self.target.to_owned();
        SendError::InvalidPayload { target, expected, found: found.name.to_owned() }
    }
}

fn listed<'a>(routes: impl IntoIterator<Item = &'a Route>) -> String {
    let routes: Vec<_> = routes.into_iter().map(Route::to_string).collect();
    if routes.is_empty() { "no requests or notices".to_owned() } else { routes.join(", ") }
}
