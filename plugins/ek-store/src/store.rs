//! The store that an engine uses.

use std::path::{Path, PathBuf};

use ek_core::BoxError;
use ek_core::storage::{Store, Write};
use parking_lot::{RwLock, RwLockWriteGuard};
use redb::{Database, ReadableDatabase, ReadableTable, TableError};

use crate::StoreError;
use crate::file::{self, Records, table_name};

/// The store that [`WithStore::store`](crate::WithStore::store) gives an engine. Open one yourself to wrap it in
/// a [`Store`] of your own, as one that counts or fails commits.
#[derive(Debug)]
pub struct FileStore {
    path: PathBuf,
    /// After an I/O error, redb refuses everything until it is opened again. This is `None` while that fails.
    database: RwLock<Option<Database>>,
    /// Which opening of the file this is. Another shows that an engine got in while this one had let go.
    opening: u64,
}

impl FileStore {
    /// Opens the file, and makes it if there is none.
    ///
    /// # Errors
    /// If it is no store, or is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        let open = || -> Result<Self, BoxError> {
            let path = std::path::absolute(path)?;
            file::create_if_missing(&path)?;
            let (database, earlier) = file::open(&path)?;
            file::set_openings(&database, earlier + 1)?;
            Ok(Self { path, database: RwLock::new(Some(database)), opening: earlier + 1 })
        };
        open().map_err(|error| StoreError::in_file(path, error))
    }

    fn with_database<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, BoxError> {
        let in_file = |error: BoxError| StoreError::in_file(&self.path, error).into();
        let mut database = self.database.read();
        if database.is_none() {
            drop(database);
            let mut closed = self.database.write();
            if closed.is_none() {
                *closed = Some(self.reopen().map_err(in_file)?);
            }
            database = RwLockWriteGuard::downgrade(closed);
        }
        let outcome = work(database.as_ref().expect("it is open"));
        drop(database);
        if let Err(redb::Error::Io(_) | redb::Error::PreviousIo) = outcome {
            let mut database = self.database.write();
            *database = None;
            // The file is unlocked until this works. The next call reports a failure.
            *database = self.reopen().ok();
        }
        outcome.map_err(|error| in_file(error.into()))
    }

    fn reopen(&self) -> Result<Database, BoxError> {
        match file::open(&self.path)? {
            (database, opening) if opening == self.opening => Ok(database),
            _ => Err("another engine has taken it over".into()),
        }
    }
}

impl Store for FileStore {
    fn load(&self, plugin: &str, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        self.with_database(|database| {
            match database.begin_read()?.open_table(Records::new(&table_name(plugin))) {
                Err(TableError::TableDoesNotExist(_)) => Ok(None),
                table => Ok(table?.get(key)?.map(|record| record.value().to_vec())),
            }
        })
    }

    fn commit(&self, writes: &[Write<'_>]) -> Result<(), BoxError> {
        self.with_database(|database| {
            let transaction = database.begin_write()?;
            for of_one_plugin in writes.chunk_by(|a, b| a.plugin == b.plugin) {
                let name = table_name(of_one_plugin[0].plugin);
                let mut table = transaction.open_table(Records::new(&name))?;
                for write in of_one_plugin {
                    match write.record {
                        Some(record) => table.insert(write.key, record)?,
                        None => table.remove(write.key)?,
                    };
                }
            }
            Ok(transaction.commit()?)
        })
    }
}
