//! The file's format: a redb database with a table of facts about itself, and a table for each plugin.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use ek_core::BoxError;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use tempfile::NamedTempFile;

const FORMAT: u64 = 1;
/// It holds `format`, and `openings`: how many engines have opened the file.
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("ek-store");
/// A plugin's table has its name after this.
pub(crate) const PLUGIN_PREFIX: &str = "plugin/";
/// The system caches the file too, so this can be small.
const CACHE_BYTES: usize = 32 << 20;

/// Records by their keys.
pub(crate) type Records<'a> = TableDefinition<'a, &'static [u8], &'static [u8]>;

pub(crate) fn table_name(plugin: &str) -> String {
    [PLUGIN_PREFIX, plugin].concat()
}

/// Makes a store that holds nothing, unless there is a file. A crash leaves a whole one or none.
pub(crate) fn create_if_missing(path: &Path) -> Result<(), BoxError> {
    if path.try_exists()? {
        return Ok(());
    }
    let directory = path.parent().ok_or("it is not the name of a file")?;
    let new = NamedTempFile::new_in(directory)?.into_temp_path();
    Database::create(&new)?.close()?;
    match new.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error.into()),
        _ if cfg!(unix) => Ok(File::open(directory)?.sync_all()?),
        _ => Ok(()),
    }
}

/// Locks the file, and mends what a crash has left. Returns it with the number of its openings.
pub(crate) fn open(path: &Path) -> Result<(Database, u64), BoxError> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).open(path)?;
    let read = database.begin_read()?;
    let facts = match read.open_table(FACTS) {
        Err(TableError::TableDoesNotExist(_)) if read.list_tables()?.next().is_none() => {
            return Ok((database, 0));
        }
        Err(TableError::TableDoesNotExist(_)) => {
            return Err("it is another program's database".into());
        }
        facts => facts?,
    };
    let fact = |name| facts.get(name).map(|value| value.map_or(0, |value| value.value()));
    match fact("format")? {
        FORMAT => Ok((database, fact("openings")?)),
        format => Err(format!("it has format {format}, and this program reads {FORMAT}").into()),
    }
}

pub(crate) fn set_openings(database: &Database, openings: u64) -> Result<(), BoxError> {
    let write = database.begin_write()?;
    let mut facts = write.open_table(FACTS)?;
    facts.insert("format", FORMAT)?;
    facts.insert("openings", openings)?;
    drop(facts);
    Ok(write.commit()?)
}
