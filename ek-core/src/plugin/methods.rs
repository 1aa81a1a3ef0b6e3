//! A service's methods with their types, for code that works on any service.

use std::marker::PhantomData;

use super::bounds::Service;
use crate::call::{AskCall, SendCall, Stub};
use crate::message::Message;

/// One method of the service `S`. `T` is its argument, or a tuple of none or several, and `R` its
/// reply, which is `()` for a notice.
pub struct Method<S: ?Sized, T, R> {
    name: &'static str,
    index: u32,
    is_request: bool,
    types: PhantomData<fn(&S, T) -> R>,
}

impl<S: ?Sized + Service, T, R> Method<S, T, R> {
    #[doc(hidden)]
    pub fn __new(name: &'static str, index: u32, is_request: bool) -> Self {
        Self { name, index, is_request, types: PhantomData }
    }

    /// Its name, which is that of its route.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it is a request, and not a notice.
    pub fn is_request(&self) -> bool {
        self.is_request
    }

    /// Calls a request, as the stub's own method does. Panics if it is a notice.
    pub fn ask(&self, stub: &S::Ref, arguments: T) -> AskCall<R>
    where
        T: Message,
        R: Message,
    {
        assert!(self.is_request, "`{}` is a notice", self.name);
        stub.__link().ask(self.index, arguments)
    }

    /// Calls a notice. Panics if it is a request.
    pub fn notify(&self, stub: &S::Ref, arguments: T) -> SendCall
    where
        T: Message,
    {
        assert!(!self.is_request, "`{}` is a request", self.name);
        stub.__link().notify(self.index, arguments)
    }

    /// Waits until the provider has finished with the calls of this method that it has accepted by now. Returns how
    /// many of all its calls have failed or become dead letters.
    pub fn finished_so_far(
        &self,
        stub: &S::Ref,
    ) -> impl Future<Output = u64> + Send + use<S, T, R> {
        stub.__link().finished_so_far(self.index)
    }
}

impl<S: ?Sized, T, R> std::fmt::Debug for Method<S, T, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Method").field(&self.name).finish()
    }
}

/// Is shown a service's methods. Implement it for all `T` and `R` that meet your bounds.
pub trait Visitor<S: ?Sized, T, R> {
    /// Takes one.
    fn visit(&mut self, method: Method<S, T, R>);
}

/// A service, all of whose methods `V` can take. `#[service]` implements it.
pub trait Methods<V>: Service {
    /// Shows it each method, in order.
    fn show(visitor: &mut V);
}

/// One method's part of [`Methods`], since `cfg` cannot remove a bound.
pub trait Shows<V, const AT: usize> {
    /// Does nothing for a method that `cfg` has removed.
    fn show(_: &mut V) {}
}
