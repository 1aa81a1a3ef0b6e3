//! Finds what serde_json would write as `null` and read back as something else: a NaN, an
//! infinity, `Some(None)` or `Some(())`.

use serde::ser::{self, Error as _, Serialize};
use serde_json::{Error, Result};

/// A serializer that only looks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lossless {
    in_some: bool,
}

macro_rules! always_kept {
    ($($method:ident($($argument:ty),*))*) => {
        $(fn $method(self, $(_: $argument),*) -> Result<()> { Ok(()) })*
    };
}

macro_rules! compounds {
    ($($associated:ident $method:ident($($argument:ty),*))*) => {
        $(
            type $associated = Self;
            fn $method(self, $(_: $argument),*) -> Result<Self> { Ok(Self::default()) }
        )*
    };
}

impl ser::Serializer for Lossless {
    type Ok = ();
    type Error = Error;

    always_kept! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    compounds! {
        SerializeSeq serialize_seq(Option<usize>)
        SerializeTuple serialize_tuple(usize)
        SerializeTupleStruct serialize_tuple_struct(&'static str, usize)
        SerializeTupleVariant serialize_tuple_variant(&'static str, u32, &'static str, usize)
        SerializeMap serialize_map(Option<usize>)
        SerializeStruct serialize_struct(&'static str, usize)
        SerializeStructVariant serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, number: f32) -> Result<()> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<()> {
        if number.is_finite() {
            Ok(())
        } else {
            Err(Error::custom(format!("JSON has no {number}")))
        }
    }

    fn serialize_unit(self) -> Result<()> {
        if self.in_some {
            Err(Error::custom("JSON cannot tell `Some(None)` or `Some(())` from `None`"))
        } else {
            Ok(())
        }
    }

    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.serialize_unit()
    }

    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result<()> {
        value.serialize(Self { in_some: true })
    }

    fn serialize_newtype_struct<T: ?Sized + Serialize>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized + Serialize>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<()> {
        value.serialize(Self::default())
    }
}

macro_rules! parts {
    ($($compound:ident { $($method:ident($($key:ty)?))* })*) => {
        $(impl ser::$compound for Lossless {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: ?Sized + Serialize>(&mut self, $(_: $key,)? part: &T) -> Result<()> {
                part.serialize(*self)
            })*

            fn end(self) -> Result<()> {
                Ok(())
            }
        })*
    };
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
