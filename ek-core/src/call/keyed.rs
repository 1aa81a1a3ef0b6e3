//! The stub of a keyed plugin.

use std::fmt;
use std::marker::PhantomData;

use super::link::{Link, Stub};
use crate::message::{AnyKey, Key};

/// The stub of a plugin that is `keyed` by `K`. [`at`](Self::at) gives the stub `S` of one instance.
///
/// ```
/// use ek_core::prelude::*;
///
/// #[plugin(keyed = u64)]
/// #[derive(Default)]
/// struct Account(i64);
///
/// #[handlers]
/// impl Account {
///     #[on_req]
///     fn deposit(&mut self, amount: i64) -> i64 {
///         self.0 += amount;
///         self.0
///     }
/// }
///
/// # fn main() -> Result<(), BoxError> {
/// let engine = MainEngine::builder().with::<Account>().start()?;
/// let accounts = engine.get::<Account>()?;
/// assert_eq!(accounts.at(7).deposit(100).wait()?, 100);
/// assert_eq!(accounts.at(8).deposit(5).wait()?, 5);
/// # Ok(()) }
/// ```
pub struct Keyed<K, S>(Link, PhantomData<fn(K) -> S>);

impl<K: Key, S: Stub> Keyed<K, S> {
    /// The stub of the instance with this key. That is made when it first gets mail.
    #[inline]
    pub fn at(&self, key: K) -> S {
        S::__from_link(self.0.at(AnyKey::new(key)))
    }
}

impl<K: Key, S: Stub> Stub for Keyed<K, S> {
    fn __link(&self) -> &Link {
        &self.0
    }

    #[inline]
    fn __from_link(link: Link) -> Self {
        Self(link, PhantomData)
    }
}

impl<K, S> Clone for Keyed<K, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K, S> fmt::Debug for Keyed<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyed").field(&self.0).finish()
    }
}
