//! The methods that add this crate's plugins to an engine.

use ek_core::{Broadcast, EngineBuilder};

use crate::events::Events;
use crate::naming::plugin_name;
use crate::service::{Export, Import};
use crate::{Nats, Portable, Remote};

/// Adds plugins that reach other engines. Each takes the name by which all of them know the service
/// or event, and connects with the settings of the plugin [`Nats`].
pub trait OverNats {
    /// Offers this engine's provider of a service to others, as the plugin `export-<name>`.
    fn export<S: ?Sized + Remote>(self, name: &str) -> Self;

    /// Provides a service that others export, as the plugin `import-<name>`.
    fn import<S: ?Sized + Remote>(self, name: &str) -> Self;

    /// Sends every `T` that is published here, as the plugin `events-<name>`.
    fn send_events<T: Broadcast + Portable>(self, name: &str) -> Self;

    /// Publishes here every `T` that others send, as the plugin `events-<name>`.
    fn receive_events<T: Broadcast + Portable>(self, name: &str) -> Self;

    /// Both sends and receives. No event comes back to where it was published.
    fn share_events<T: Broadcast + Portable>(self, name: &str) -> Self;
}

impl OverNats for EngineBuilder {
    fn export<S: ?Sized + Remote>(self, name: &str) -> Self {
        self.with::<Nats>().plugin_as(&plugin_name("export", name), Export::<S>::new(name))
    }

    fn import<S: ?Sized + Remote>(self, name: &str) -> Self {
        self.with::<Nats>().plugin_as(&plugin_name("import", name), Import::<S>::new(name))
    }

    fn send_events<T: Broadcast + Portable>(self, name: &str) -> Self {
        self.with::<Nats>()
            .plugin_as(&plugin_name("events", name), Events::<T, true, false>::new(name))
    }

    fn receive_events<T: Broadcast + Portable>(self, name: &str) -> Self {
        self.with::<Nats>()
            .plugin_as(&plugin_name("events", name), Events::<T, false, true>::new(name))
    }

    fn share_events<T: Broadcast + Portable>(self, name: &str) -> Self {
        self.with::<Nats>()
            .plugin_as(&plugin_name("events", name), Events::<T, true, true>::new(name))
    }
}
