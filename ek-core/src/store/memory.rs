//! The store that a test or a simulation has unless it is given another.

use std::collections::HashMap;
use std::sync::Mutex;

use super::traits::{Store, Write};
use crate::error::BoxError;
use crate::sync::lock;

type RecordId = (String, Vec<u8>);

#[derive(Default)]
pub(crate) struct Memory(Mutex<HashMap<RecordId, Vec<u8>>>);

impl Store for Memory {
    fn load(&self, plugin: &str, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(lock(&self.0).get(&(plugin.to_owned(), key.to_owned())).cloned())
    }

    fn commit(&self, writes: &[Write<'_>]) -> Result<(), BoxError> {
        let mut records = lock(&self.0);
        for write in writes {
            let id = (write.plugin.to_owned(), write.key.to_owned());
            match write.record {
                Some(record) => records.insert(id, record.to_owned()),
                None => records.remove(&id),
            };
        }
        Ok(())
    }
}
