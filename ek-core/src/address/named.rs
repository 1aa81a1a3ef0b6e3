//! Turns `"risk.reserve"` and two types into a route, or into an error that says what would fit.

use std::sync::Arc;

use super::delivery::{Delivery, Target};
use super::{Address, AskCall, Handle, Hub, SendCall};
use crate::envelope::{Kind, Mail, Message, Route, TypeTag};
use crate::error::{Cause, SendError};
use crate::mailbox::Phase;

impl Hub {
    pub(crate) fn ask<R: 'static>(&self, target: &str, request: impl Message) -> AskCall<R> {
        let (given, mail) = erase(request);
        AskCall::new(self.by_name(target, Kind::Request, given, TypeTag::of::<R>(), mail))
    }

    pub(crate) fn notify(&self, target: &str, notice: impl Message) -> SendCall {
        let (given, mail) = erase(notice);
        SendCall::new(self.by_name(target, Kind::Notice, given, TypeTag::of::<()>(), mail))
    }

    fn by_name(
        &self,
        target: &str,
        kind: Kind,
        given: TypeTag,
        reply: TypeTag,
        mail: Mail,
    ) -> Delivery {
        let (plugin, route) = target.split_once('.').map_or((target, None), |(a, b)| (a, Some(b)));
        let found = self.find(plugin).and_then(|address| {
            let index = choose(&address.routes, target, route, kind, given, reply)?;
            Ok((address, index))
        });
        match found {
            Ok((address, route)) => Delivery::new(
                Target::Named(Handle::to(&address), self.bus.clone()),
                Mail { route, ..mail },
            ),
            Err(error) => Delivery::new(Target::Nowhere(Box::new(error)), mail),
        }
    }

    fn find(&self, plugin: &str) -> Result<Arc<Address>, SendError> {
        let closed = self.site.has_reached(Phase::Closed);
        self.bus.find(plugin).filter(|_| !closed).ok_or_else(|| SendError::TargetGone {
            target: super::escaped(plugin).to_string(),
            cause: if closed { Cause::Closing } else { Cause::UnknownName },
        })
    }
}

fn erase<T: Message>(value: T) -> (TypeTag, Mail) {
    (TypeTag::of::<T>(), Mail::new(0, value))
}

fn choose(
    routes: &[Route],
    target: &str,
    name: Option<&str>,
    kind: Kind,
    given: TypeTag,
    reply: TypeTag,
) -> Result<u32, SendError> {
    let named = || {
        let fits =
            move |route: &Route| route.kind == kind && name.is_none_or(|it| it == route.name);
        (0..).zip(routes).filter(move |(_, route)| fits(route))
    };
    let invalid = |expected: String, found: TypeTag| SendError::InvalidPayload {
        target: target.to_owned(),
        expected,
        found: found.name.to_owned(),
    };
    let listed = |routes: &mut dyn Iterator<Item = &Route>| {
        let routes: Vec<_> = routes.map(Route::to_string).collect();
        if routes.is_empty() { "no requests or notices".to_owned() } else { routes.join(", ") }
    };
    let mut taking = named().filter(|(_, route)| route.payload.id == given.id);
    match (taking.next(), taking.next(), named().next()) {
        (Some((index, route)), None, _) if route.reply.id == reply.id => Ok(index),
        (Some((_, route)), None, _) => {
            Err(invalid(format!("replies of {}", route.reply.name), reply))
        }
        (None, _, Some((_, route))) if name.is_some() => {
            Err(invalid(route.payload.name.to_owned(), given))
        }
        (None, _, Some(_)) => {
            Err(invalid(format!("[{}]", listed(&mut named().map(|(_, route)| route))), given))
        }
        _ => Err(SendError::UnknownRoute {
            target: super::escaped(target).to_string(),
            routes: listed(&mut routes.iter().filter(|route| route.is_direct())),
        }),
    }
}
