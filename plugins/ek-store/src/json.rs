//! CBOR as JSON, with nothing left out.

use ciborium::Value;
use serde::{Serialize, Serializer};

pub(crate) struct AsJson<'a>(pub(crate) &'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(AsJson)),
            Value::Map(entries) => {
                let pairs = entries.iter().map(|(key, value)| (AsJson(key), AsJson(value)));
                let are_names = entries.iter().all(|(key, _)| key.is_text() || key.is_integer());
                if are_names { to.collect_map(pairs) } else { to.collect_seq(pairs) }
            }
            Value::Float(number) if !number.is_finite() => to.collect_str(number),
            // An integer of more than 64 bits has a tag.
            Value::Tag(_, inner) => {
                match (self.0.deserialized::<u128>(), self.0.deserialized::<i128>()) {
                    (Ok(number), _) => number.serialize(to),
                    (_, Ok(number)) => number.serialize(to),
                    _ => AsJson(inner).serialize(to),
                }
            }
            plain => plain.serialize(to),
        }
    }
}
