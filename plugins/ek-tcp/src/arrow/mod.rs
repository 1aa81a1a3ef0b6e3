//! The source of Arrow record batches.

mod exact;
mod ipc;
mod ndjson;
mod rows;
mod stream;
mod times;

use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use ek_core::prelude::*;

use crate::listener::Listener;
use crate::producer::{produce, refuse_pool};
use crate::{DataFormat, Monitor, Rejected, Settings};
use ipc::Ipc;
use ndjson::Ndjson;
pub use rows::Rows;

/// Listens on a port, and publishes [`Rows`] and [`Rejected`] according to `data_format`.
///
/// Add one with `.plugin_as("events", TcpBatchSource::new(settings))`, or those of the
/// configuration file with `.source::<TcpBatchSource>("tcp_src")`.
#[plugin(manual, config = Checked, publishes = [Rows, Rejected])]
#[derive(Debug)]
pub struct TcpBatchSource {
    settings: Settings,
    schema: Option<SchemaRef>,
    monitor: Option<Monitor>,
}

/// Settings that are checked as the file is read, so that a mistake has its line.
#[derive(serde::Deserialize)]
#[serde(try_from = "Settings")]
pub struct Checked(Settings);

impl TryFrom<Settings> for Checked {
    type Error = BoxError;

    fn try_from(settings: Settings) -> Result<Self, BoxError> {
        schema_for(&settings, None).map(|_| Self(settings))
    }
}

/// Checks the settings. Returns the schema, if the format needs one.
fn schema_for(
    settings: &Settings,
    given: Option<&SchemaRef>,
) -> Result<Option<SchemaRef>, BoxError> {
    settings.check()?;
    let field = |column: &crate::Column| match column.r#type.parse() {
        Ok(kind) => Ok(Field::new(&column.name, kind, true)),
        Err(error) => Err(format!("the type of the column {:?}: {error}", column.name)),
    };
    let listed = settings.schema.iter().map(field).collect::<Result<Vec<_>, _>>()?;
    let schema = match (settings.data_format == DataFormat::Ndjson, given, listed.is_empty()) {
        (false, ..) if !settings.units.is_empty() => {
            return Err("`units` is for NDJSON; an Arrow stream has its own".into());
        }
        (false, None, true) => return Ok(None),
        (false, ..) => return Err("an Arrow stream brings its own schema; remove this one".into()),
        (true, None, true) => {
            return Err(
                r#"NDJSON needs a `schema`, such as [{ name = "id", type = "Int64" }]"#.into()
            );
        }
        (true, Some(_), false) => {
            return Err("there is a schema in the settings and another in code; keep one".into());
        }
        (true, Some(given), true) => given.clone(),
        (true, None, false) => Arc::new(Schema::new(listed)),
    };
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        return Err(format!("the column {:?} is in the schema twice", twice.name()).into());
    }
    ndjson::check_schema(&schema, settings)?;
    Ok(Some(schema))
}

#[handlers]
impl TcpBatchSource {
    /// A source that is not yet listening.
    pub fn new(settings: Settings) -> Self {
        Self { settings, schema: None, monitor: None }
    }

    /// Reads NDJSON into this schema, in place of one in the settings.
    #[must_use]
    pub fn with_schema(self, schema: impl Into<SchemaRef>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    #[new]
    fn configured(checked: Checked) -> Self {
        Self::new(checked.0)
    }

    #[on_start]
    fn listen(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        refuse_pool(ctx)?;
        let settings = self.settings.clone();
        let schema = schema_for(&settings, self.schema.as_ref())?;
        let listener = Listener::bind(ctx.name(), &settings)?;
        self.monitor = Some(listener.monitor.clone());
        let publish = |ctx: &Ctx<Self>, output: Result<Rows, Rejected>| match output {
            Ok(rows) => ctx.publish(rows),
            Err(rejected) => ctx.publish(rejected),
        };
        match schema {
            Some(schema) => {
                produce(listener, ctx, move || Ndjson::new(&settings, schema.clone()), publish)
            }
            None => produce(listener, ctx, move || Ipc::new(&settings), publish),
        }
        Ok(())
    }

    /// Its address and counters.
    #[on_req]
    fn monitor(&self) -> Monitor {
        self.monitor.clone().expect("no handler runs before `on_start`")
    }
}
