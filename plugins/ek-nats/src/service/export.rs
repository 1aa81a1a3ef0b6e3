//! The plugin that offers a provider to other engines, through a [`Server`].

use std::marker::PhantomData;

use ek_core::prelude::*;
use tokio::sync::watch;

use super::Remote;
use super::server::Server;
use crate::Nats;
use crate::link::{Flag, Link};
use crate::naming::plugin_name;

#[plugin(manual, deps = ["nats", S])]
pub(crate) struct Export<S: ?Sized + Remote> {
    name: String,
    /// Whether the provider takes mail.
    present: watch::Sender<bool>,
    service: PhantomData<fn(&S)>,
}

#[handlers]
impl<S: ?Sized + Remote> Export<S> {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), present: watch::Sender::new(true), service: PhantomData }
    }

    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let (settings, stop) = (Nats::settings_for(ctx)?, Flag::default());
        let provider = ctx.dep::<S>().plugin_name().to_owned();
        if provider == plugin_name("import", &self.name) {
            return Err(
                "its provider is the import of the same name, so calls would go round for ever"
                    .into(),
            );
        }
        for change in ["Up", "Down", "QDown"] {
            ctx.subscribe(&format!("ePlug{change}.{provider}"))?;
        }
        let present = self.present.subscribe();
        let server =
            Server::<S>::new(ctx, &settings, &self.name, ctx.dep::<S>(), stop.clone(), present)?;
        Link::open(ctx, &settings, server)?.produce(ctx, stop);
        Ok(())
    }

    #[on_event("ePlug")]
    fn provider_changed(&self, topic: &str, _: &ek_core::PluginEvent) {
        self.present.send_replace(topic.starts_with("ePlugUp."));
    }
}
