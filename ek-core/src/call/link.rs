//! The untyped inside of every stub.

use std::fmt;
use std::sync::Arc;

use super::ask::AskCall;
use super::delivery::{Delivery, Target};
use super::send::SendCall;
use crate::mailbox::Owner;
use crate::message::{AnyKey, Mail};
use crate::routing::{Address, Endpoint};
use crate::sync::Handle;

/// A plugin, and where in its route table the stub's routes begin.
#[derive(Clone)]
pub struct Link {
    pub(crate) address: Handle<Address>,
    base: u32,
    /// The instance whose `ctx` the stub came from.
    owner: Option<Owner>,
    /// The instance of a keyed plugin that it leads to.
    key: Option<AnyKey>,
}

impl Link {
    #[inline]
    pub(crate) fn new(address: &Arc<Address>, base: u32, owner: Option<Owner>) -> Self {
        Self { address: Handle::new(address), base, owner, key: None }
    }

    #[inline]
    pub(crate) fn to(endpoint: &Endpoint, owner: Option<Owner>) -> Self {
        Self::new(&endpoint.address, endpoint.base, owner)
    }

    /// The same, for the routes that begin at `base`.
    pub(crate) fn narrowed(&self, base: u32) -> Self {
        Self { base, ..self.clone() }
    }

    /// The same, for the instance with this key.
    #[inline]
    pub(super) fn at(&self, key: AnyKey) -> Self {
        Self { address: self.address.clone(), key: Some(key), ..*self }
    }

    #[inline]
    fn target(&self) -> Target {
        let address = self.address.clone();
        match &self.key {
            None => Target::Plugin(address),
            Some(key) => Target::Key(address, key.clone(), None),
        }
    }

    /// A request on the stub's route `index`.
    #[inline]
    pub fn ask<T: Send + 'static, R: 'static>(&self, index: u32, request: T) -> AskCall<R> {
        let target = self.target();
        AskCall::new(Delivery::new(target, Mail::new(self.base + index, request), self.owner))
    }

    /// A notice on the stub's route `index`.
    #[inline]
    pub fn notify<T: Send + 'static>(&self, index: u32, notice: T) -> SendCall {
        let target = self.target();
        SendCall::new(target, Mail::new(self.base + index, notice), self.owner)
    }

    pub(crate) fn finished_so_far(&self, index: u32) -> impl Future<Output = u64> + Send + use<> {
        super::relay::finished_so_far(&self.address, self.base + index)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.name().fmt(f)
    }
}

/// A typed handle on a plugin or a service, such as the `RiskRef` that `#[handlers]` makes for
/// `Risk`. Every other method of a stub is one of the plugin's handlers.
pub trait Stub: Clone + Send + Sync + 'static {
    /// The name of the plugin behind this stub.
    fn plugin_name(&self) -> &str {
        self.__link().address.name()
    }

    #[doc(hidden)]
    fn __link(&self) -> &Link;

    #[doc(hidden)]
    fn __from_link(link: Link) -> Self;
}
