//! The untyped inside of every stub.

use std::fmt;
use std::sync::Arc;

use super::delivery::{Delivery, Target};
use super::{Address, AskCall, Handle, SendCall};
use crate::envelope::Mail;

/// A plugin, and where in its route table the stub's routes begin.
#[derive(Clone)]
pub struct Link {
    pub(crate) address: Handle,
    pub(crate) base: u32,
}

impl Link {
    pub(crate) fn new(address: &Arc<Address>, base: u32) -> Self {
        Self { address: Handle::to(address), base }
    }

    /// A request on the stub's route `index`.
    #[inline(always)]
    pub fn ask<T: Send + 'static, R: 'static>(&self, index: u32, request: T) -> AskCall<R> {
        AskCall::new(self.delivery(index, request))
    }

    /// A notice on the stub's route `index`.
    #[inline(always)]
    pub fn notify<T: Send + 'static>(&self, index: u32, notice: T) -> SendCall {
        SendCall::new(self.delivery(index, notice))
    }

    #[inline(always)]
    fn delivery<T: Send + 'static>(&self, index: u32, payload: T) -> Delivery {
        let mail = Mail::new(self.base + index, payload);
        Delivery::new(Target::Direct(self.address.clone()), mail)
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
