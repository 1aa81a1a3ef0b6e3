//! Listing and exporting a store that no engine has open.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use ciborium::Value;
use ek_core::{BoxError, Stored};
use redb::{Database, ReadableDatabase, TableError, TableHandle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::StoreError;
use crate::file::{self, PLUGIN_PREFIX, Records, table_name};
use crate::json::AsJson;

/// What a store holds. While this lives, no engine can open the file.
#[derive(Debug)]
pub struct Contents {
    path: PathBuf,
    database: Database,
}

impl Contents {
    /// Opens a store, and mends what a crash has left.
    ///
    /// # Errors
    /// If the file is missing, is in use, or is not a store.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        let (database, _) = file::open(path).map_err(|error| StoreError::in_file(path, error))?;
        Ok(Self { path: path.to_owned(), database })
    }

    /// The names of the plugins that have stored anything, in order.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn plugins(&self) -> Result<Vec<String>, StoreError> {
        let read = self.database.begin_read().map_err(|error| self.failed(error))?;
        let tables = read.list_tables().map_err(|error| self.failed(error))?;
        Ok(tables
            .filter_map(|table| Some(table.name().strip_prefix(PLUGIN_PREFIX)?.to_owned()))
            .collect())
    }

    /// The records of one plugin. They are read as they are asked for.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn records(
        &self,
        plugin: &str,
    ) -> Result<impl Iterator<Item = Result<Record, StoreError>>, StoreError> {
        let read = self.database.begin_read().map_err(|error| self.failed(error))?;
        let entries = match read.open_table(Records::new(&table_name(plugin))) {
            Ok(table) => Some(table.range_owned(..).map_err(|error| self.failed(error))?),
            Err(TableError::TableDoesNotExist(_)) => None,
            Err(error) => return Err(self.failed(error)),
        };
        Ok(entries.into_iter().flatten().map(move |entry| {
            let (key, record) = entry.map_err(|error| self.failed(error))?;
            Ok(Record {
                plugin: plugin.to_owned(),
                key: key.value().to_vec(),
                record: record.value().to_vec(),
            })
        }))
    }

    /// Writes every record as a line of JSON with `plugin`, `key`, `version` and `state`. Returns how many.
    ///
    /// # Errors
    /// If the file cannot be read, or `to` cannot be written. A record that cannot be read is an error too, once
    /// all the others have been written.
    pub fn export(&self, to: impl Write) -> Result<u64, StoreError> {
        let (mut to, mut count, mut unreadable) = (BufWriter::new(to), 0, None);
        for plugin in self.plugins()? {
            for record in self.records(&plugin)? {
                match record?.to_json() {
                    Ok(line) => {
                        writeln!(to, "{line}").map_err(StoreError::Export)?;
                        count += 1;
                    }
                    Err(error) => _ = unreadable.get_or_insert(error),
                }
            }
        }
        to.flush().map_err(StoreError::Export)?;
        unreadable.map_or(Ok(count), Err)
    }

    fn failed(&self, error: impl Into<BoxError>) -> StoreError {
        StoreError::in_file(&self.path, error)
    }
}

/// The stored state of one instance.
#[derive(Clone, Debug)]
pub struct Record {
    plugin: String,
    key: Vec<u8>,
    record: Vec<u8>,
}

impl Record {
    /// The instance's key, or `None` if its plugin is not keyed.
    ///
    /// # Errors
    /// If it is not a `K`.
    pub fn key<K: DeserializeOwned>(&self) -> Result<Option<K>, StoreError> {
        self.read_key().map_err(|error| self.unreadable(error))
    }

    /// The instance's state.
    ///
    /// # Errors
    /// If it is not a `T`.
    pub fn state<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        Stored::parse(&self.record)
            .and_then(|stored| stored.read())
            .map_err(|error| self.unreadable(error))
    }

    fn read_key<K: DeserializeOwned>(&self) -> Result<Option<K>, BoxError> {
        Ok((!self.key.is_empty()).then(|| ciborium::from_reader(&self.key[..])).transpose()?)
    }

    fn to_json(&self) -> Result<String, StoreError> {
        #[derive(Serialize)]
        struct Line<'a> {
            plugin: &'a str,
            key: Option<AsJson<'a>>,
            version: u32,
            state: AsJson<'a>,
        }
        let line = || -> Result<String, BoxError> {
            let stored = Stored::parse(&self.record)?;
            let (key, state) = (self.read_key::<Value>()?, stored.read::<Value>()?);
            let (key, state) = (key.as_ref().map(AsJson), AsJson(&state));
            Ok(serde_json::to_string(&Line {
                plugin: &self.plugin,
                key,
                version: stored.version(),
                state,
            })?)
        };
        line().map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, cause: BoxError) -> StoreError {
        let as_json = |key: Option<Value>| serde_json::to_string(&key.as_ref().map(AsJson)).ok();
        let key =
            self.read_key().ok().and_then(as_json).unwrap_or_else(|| format!("{:?}", self.key));
        StoreError::Record { plugin: self.plugin.clone(), key, cause }
    }
}
