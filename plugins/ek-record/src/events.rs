//! The types of event in a recording, and their names there.

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;

use ek_core::{Broadcast, Envelope, PluginError, Route, Simulation};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What can be recorded: any event that serde can write and read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be recorded",
    note = "give it `#[derive(serde::Serialize, serde::Deserialize)]`"
)]
pub trait Recordable: Broadcast + Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Broadcast + Serialize + DeserializeOwned> Recordable for T {}

/// The types of event to record or replay, each with the name that it has in the file. A function can return
/// one as `Events<impl EventTypes>`.
///
/// ```
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Tick;
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Fill;
/// let events = ek_record::Events::of::<Tick>("tick").and::<Fill>("fill");
/// ```
pub struct Events<L> {
    pub(crate) kinds: Vec<Kind>,
    types: PhantomData<fn() -> L>,
}

/// The list of types in an [`Events`].
pub trait EventTypes: 'static {
    #[doc(hidden)]
    fn routes() -> Vec<Route>;
}

impl EventTypes for () {
    fn routes() -> Vec<Route> {
        Vec::new()
    }
}

impl<Earlier: EventTypes, T: Recordable> EventTypes for (Earlier, T) {
    fn routes() -> Vec<Route> {
        let mut routes = Earlier::routes();
        routes.push(Route::event::<T>(type_name::<T>()));
        routes
    }
}

/// One type, with the code that deals in it.
#[derive(Clone)]
pub(crate) struct Kind {
    pub(crate) name: String,
    /// The same, as JSON.
    pub(crate) quoted: String,
    type_id: TypeId,
    /// The name of the recorder's route.
    pub(crate) type_name: &'static str,
    pub(crate) write: fn(&Envelope, &mut Vec<u8>) -> Result<(), String>,
    pub(crate) publish: Publish,
}

/// Reads an event, and gives it to `Publisher::publish`.
type Publish = fn(&str, &Publisher<'_>) -> serde_json::Result<Result<(), PluginError>>;

/// Where and when a replayed event is published.
pub(crate) struct Publisher<'a> {
    pub(crate) simulation: &'a Simulation,
    pub(crate) plugin: Option<&'a str>,
    pub(crate) time: std::time::SystemTime,
}

impl Publisher<'_> {
    fn publish<T: Broadcast>(&self, event: T) -> Result<(), PluginError> {
        self.simulation.advance_to(self.time)?;
        match self.plugin {
            Some(plugin) => self.simulation.publish_as(plugin, event),
            None => self.simulation.publish(event),
        }
    }
}

impl Events<()> {
    /// One type, with its name in the file.
    pub fn of<T: Recordable>(name: &str) -> Events<((), T)> {
        Self { kinds: Vec::new(), types: PhantomData }.and(name)
    }
}

impl<L> Events<L> {
    /// Adds a type.
    pub fn and<T: Recordable>(mut self, name: &str) -> Events<(L, T)> {
        self.kinds.push(Kind {
            name: name.to_owned(),
            quoted: serde_json::Value::from(name).to_string(),
            type_id: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            write: |mail, to| {
                ek_wire::json::write(mail.event::<T>().map_err(|it| it.to_string())?, to)
            },
            publish: |json, to| Ok(to.publish(serde_json::from_str::<T>(json)?)),
        });
        Events { kinds: self.kinds, types: PhantomData }
    }
}

/// Fails if a type or a name is there twice.
pub(crate) fn check(kinds: &[Kind]) -> Result<(), String> {
    for (at, kind) in kinds.iter().enumerate() {
        let clashes =
            |it: &&Kind| it.type_id == kind.type_id || it.name.eq_ignore_ascii_case(&kind.name);
        if let Some(other) = kinds[..at].iter().find(clashes) {
            return Err(format!(
                "`{}` is named {} and `{}` is named {}; each type needs one name of its own",
                other.type_name, other.quoted, kind.type_name, kind.quoted
            ));
        }
    }
    Ok(())
}

impl<L> fmt::Debug for Events<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.kinds.iter().map(|it| (&it.name, it.type_name))).finish()
    }
}
