//! The list that the application writes.

use std::fmt;

use ek_core::Broadcast;
use ek_wire::json::Portable;
use ek_wire::methods::Remote;

use super::events::EventType;
use super::services::Service;

/// A type that stands for what a child process does and may do. The host and a child in Rust both name one.
///
/// ```
/// use ek_core::prelude::*;
/// use ek_process::{Contract, Terms};
/// # #[service] trait Credit { #[on_req] fn reserve(&mut self, amount: u64) -> bool; }
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Tick;
///
/// struct Strategy;
///
/// impl Contract for Strategy {
///     fn terms() -> Terms {
///         Terms::new().takes::<Tick>("tick").uses::<dyn Credit>("credit")
///     }
/// }
/// ```
pub trait Contract: 'static {
    /// The same list, each time.
    fn terms() -> Terms;
}

/// The services and events of a [`Contract`], as the child sees them. Each has the name that both sides know it by,
/// of up to 100 letters, digits, `_` and `-`.
#[derive(Default)]
#[must_use]
pub struct Terms {
    pub(super) provides: Vec<Service>,
    pub(super) uses: Vec<Service>,
    pub(super) takes: Vec<EventType>,
    pub(super) publishes: Vec<EventType>,
}

impl Terms {
    /// Those of a child that can reach nothing, and that nothing can reach.
    pub fn new() -> Self {
        Self::default()
    }

    /// The child provides this service to the host's plugins.
    pub fn provides<S: ?Sized + Remote>(mut self, name: &'static str) -> Self {
        self.provides.push(Service::of::<S>(name));
        self
    }

    /// The child may call the host's provider of this service, which is a dependency like any other.
    pub fn uses<S: ?Sized + Remote>(mut self, name: &'static str) -> Self {
        self.uses.push(Service::of::<S>(name));
        self
    }

    /// The child gets the events of this type.
    pub fn takes<T: Broadcast + Portable>(mut self, name: &'static str) -> Self {
        self.takes.push(EventType::of::<T>(name));
        self
    }

    /// The child may publish events of this type.
    pub fn publishes<T: Broadcast + Portable>(mut self, name: &'static str) -> Self {
        self.publishes.push(EventType::of::<T>(name));
        self
    }

    fn names(&self) -> [Vec<&'static str>; 4] {
        let [provides, uses] =
            [&self.provides, &self.uses].map(|all| all.iter().map(|it| it.name).collect());
        let [takes, publishes] =
            [&self.takes, &self.publishes].map(|all| all.iter().map(|it| it.name).collect());
        [provides, uses, takes, publishes]
    }

    pub(crate) fn check_names(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        for names in self.names() {
            for (at, name) in names.iter().enumerate() {
                if !(1..=100).contains(&name.len()) || !name.bytes().all(is_plain) {
                    return Err(format!(
                        "the contract's name {name:?} is not 1 to 100 letters, digits, `_` or `-`"
                    ));
                } else if names[..at].contains(name) {
                    return Err(format!("the contract has the name {name:?} twice"));
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(["provides", "uses", "takes", "publishes"].iter().zip(self.names()))
            .finish()
    }
}
