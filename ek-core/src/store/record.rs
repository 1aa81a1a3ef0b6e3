//! The format of a record: one byte for the format's version, four for the state's, and the state in CBOR.

use std::any::Any;

use crate::error::BoxError;

const FORMAT: u8 = 1;

/// The state of a `persist` plugin, or its key: any type that is `serde::Serialize` and `serde::Deserialize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored",
    label = "it must be `serde::Serialize` and `serde::Deserialize`, and ek-core must have its `persist` feature"
)]
pub trait Persist: Sized + 'static {
    #[doc(hidden)]
    fn __write(&self, to: &mut Vec<u8>) -> Result<(), BoxError>;

    #[doc(hidden)]
    fn __read(cbor: &[u8]) -> Result<Self, BoxError>;
}

/// A plugin's state as it is in the store. A `migrate` function is given one.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    version: u32,
    cbor: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Reads a record of a [`Store`](crate::Store).
    ///
    /// # Errors
    /// If it is no record, or one in a later format.
    pub fn parse(record: &'a [u8]) -> Result<Self, BoxError> {
        match *record {
            [FORMAT, a, b, c, d, ref cbor @ ..] => {
                Ok(Self { version: u32::from_le_bytes([a, b, c, d]), cbor })
            }
            [FORMAT, ..] | [] => Err("the record is cut short".into()),
            [format, ..] => {
                Err(format!("the record has format {format}, and this program reads {FORMAT}")
                    .into())
            }
        }
    }

    /// The `N` of the `persist = N` that wrote it. That is 1 by default.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The state, as this type.
    ///
    /// # Errors
    /// If it does not fit. Fields that `T` lacks are passed over.
    pub fn read<T: Readable>(&self) -> Result<T, BoxError> {
        T::__read(self.cbor)
    }
}

/// What stored state can be read as: any `serde::Deserialize` type that owns its data.
#[diagnostic::on_unimplemented(
    message = "stored state cannot be read as `{Self}`",
    label = "it must be `serde::Deserialize`, and ek-core must have its `persist` feature"
)]
pub trait Readable: Sized {
    #[doc(hidden)]
    fn __read(cbor: &[u8]) -> Result<Self, BoxError>;
}

/// How one plugin type's states and keys are written and read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codec {
    version: u32,
    write_state: fn(&dyn Any, &mut Vec<u8>) -> Result<(), BoxError>,
    write_key: fn(&dyn Any, &mut Vec<u8>) -> Result<(), BoxError>,
    read: Reader,
    migrate: Option<Reader>,
}

pub(crate) type Reader = fn(Stored<'_>) -> Result<Box<dyn Any>, BoxError>;

impl Codec {
    pub(crate) fn new<P: Persist, K: Persist>(version: u32, migrate: Option<Reader>) -> Self {
        fn write<T: Persist>(value: &dyn Any, to: &mut Vec<u8>) -> Result<(), BoxError> {
            value.downcast_ref::<T>().ok_or("it is of another type")?.__write(to)
        }
        let read: Reader = |stored| Ok(Box::new(<P as Persist>::__read(stored.cbor)?));
        Self { version, write_state: write::<P>, write_key: write::<K>, read, migrate }
    }

    pub(crate) fn record(&self, state: &dyn Any) -> Result<Vec<u8>, BoxError> {
        let mut record = Vec::with_capacity(64);
        record.push(FORMAT);
        record.extend(self.version.to_le_bytes());
        (self.write_state)(state, &mut record).map(|()| record)
    }

    /// A record that is known to be readable. Serde can write some values that it cannot read, such as a `u128`
    /// in an internally tagged enum.
    pub(crate) fn checked_record(&self, state: &dyn Any) -> Result<Vec<u8>, BoxError> {
        let record = self.record(state)?;
        self.state(&record).map_err(|error| format!("it could not be read back: {error}"))?;
        Ok(record)
    }

    pub(crate) fn key(&self, key: Option<&dyn Any>) -> Result<Vec<u8>, BoxError> {
        let mut bytes = Vec::new();
        key.map_or(Ok(()), |key| (self.write_key)(key, &mut bytes)).map(|()| bytes)
    }

    /// The state, and whether it had to be migrated.
    pub(crate) fn state(&self, record: &[u8]) -> Result<(Box<dyn Any>, bool), BoxError> {
        let (stored, own) = (Stored::parse(record)?, self.version);
        match (stored.version, self.migrate) {
            (version, _) if version == own => Ok(((self.read)(stored)?, false)),
            (version, Some(migrate)) if version < own => Ok((migrate(stored)?, true)),
            (version, None) if version < own => Err(format!(
                "it has version {version}, and the plugin has no `migrate` to make that {own}"
            )
            .into()),
            (version, _) => {
                Err(format!("it has version {version}, which is later than the plugin's {own}")
                    .into())
            }
        }
    }
}

/// Without this, `persist` without its feature would be two errors: one for the state, and one for its lack of a key.
#[cfg(not(feature = "persist"))]
#[diagnostic::do_not_recommend]
impl Persist for () {
    fn __write(&self, _: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(())
    }

    fn __read(_: &[u8]) -> Result<Self, BoxError> {
        Ok(())
    }
}

#[cfg(feature = "persist")]
mod cbor {
    use std::cell::RefCell;

    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize};

    use super::{BoxError, Persist, Readable};
    use crate::store::strict::Strict;

    /// It is read on a stack of 16 MiB.
    const DEEPEST: usize = 1024;

    #[diagnostic::do_not_recommend]
    impl<T: Serialize + DeserializeOwned + 'static> Persist for T {
        fn __write(&self, to: &mut Vec<u8>) -> Result<(), BoxError> {
            ciborium::into_writer(self, to).map_err(|error| match error {
                ciborium::ser::Error::Io(error) => error.into(),
                ciborium::ser::Error::Value(why) => why.into(),
            })
        }

        fn __read(cbor: &[u8]) -> Result<Self, BoxError> {
            <Whole<T> as Readable>::__read(cbor).map(|whole| whole.0)
        }
    }

    #[diagnostic::do_not_recommend]
    impl<T: DeserializeOwned> Readable for T {
        fn __read(mut cbor: &[u8]) -> Result<Self, BoxError> {
            match ciborium::de::from_reader_with_recursion_limit(&mut cbor, DEEPEST) {
                Ok(state) if cbor.is_empty() => Ok(state),
                Err(ciborium::de::Error::Semantic(_, why)) => Err(why.into()),
                Err(ciborium::de::Error::RecursionLimitExceeded) => {
                    Err(format!("it is nested more than {DEEPEST} deep").into())
                }
                _ => Err("it is not valid CBOR".into()),
            }
        }
    }

    /// A `T` that has all the fields that were stored.
    struct Whole<T>(T);

    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Whole<T> {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            T::deserialize(Strict(from, &RefCell::default())).map(Self)
        }
    }
}
