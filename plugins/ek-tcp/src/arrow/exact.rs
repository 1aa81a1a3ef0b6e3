//! Refuses the JSON values that arrow-json would change to make them fit: it cuts 1.5 to 1 for an
//! integer, rounds a decimal, and makes infinity of a large float. It also refuses to fill much
//! memory from little text, as nulls in a wide column would.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_json::reader::{ArrayDecoder, DecoderContext, DecoderFactory, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, FieldRef};
use parking_lot::Mutex;

use super::times::Times;
use crate::Unit;

/// Makes the decoder of each field, from the outermost inwards.
#[derive(Debug)]
pub(super) struct Exact {
    /// How much one column of a batch may take.
    most_bytes: usize,
    /// Those of `units` that no field has taken yet.
    pub(super) units: Mutex<BTreeMap<String, Unit>>,
    /// The fields around the one that is being made, each with its path and whether it is a struct.
    parents: Mutex<Vec<(String, bool)>>,
}

struct Guard {
    kind: DataType,
    most_values: usize,
    inner: Box<dyn ArrayDecoder>,
}

/// What a value takes even when it is null.
pub(super) fn width(kind: &DataType) -> usize {
    match kind {
        DataType::FixedSizeList(item, count) => {
            width(item.data_type()).saturating_mul(*count as usize)
        }
        DataType::FixedSizeBinary(bytes) => *bytes as usize,
        DataType::Struct(fields) => {
            fields.iter().map(|it| width(it.data_type())).fold(0, usize::saturating_add)
        }
        _ => kind.primitive_width().unwrap_or(8),
    }
    .max(1)
}

impl Exact {
    pub(super) fn new(most_bytes: usize, units: BTreeMap<String, Unit>) -> Self {
        Self { most_bytes, units: units.into(), parents: Mutex::default() }
    }

    /// The keys that lead to a field in the JSON, with dots between.
    fn path_of(&self, field: &FieldRef) -> String {
        match self.parents.lock().last() {
            Some((path, false)) => path.clone(),
            Some((path, true)) if !path.is_empty() => format!("{path}.{}", field.name()),
            _ => field.name().clone(),
        }
    }
}

impl DecoderFactory for Exact {
    fn make_default_decoder(
        &self,
        ctx: &DecoderContext,
        field: &FieldRef,
        is_nullable: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        let (kind, path) = (field.data_type().clone(), self.path_of(field));
        let unit = self.units.lock().get(&path).copied();
        if let Some(times) = Times::new(&kind, &path, unit)? {
            self.units.lock().remove(&path);
            return Ok(Some(Box::new(times)));
        }
        self.parents.lock().push((path, matches!(kind, DataType::Struct(_))));
        let inner = ctx.make_builtin_decoder(field, is_nullable)?;
        self.parents.lock().pop();
        Ok(Some(Box::new(Guard { most_values: self.most_bytes / width(&kind), kind, inner })))
    }
}

impl ArrayDecoder for Guard {
    fn decode(&mut self, tape: &Tape<'_>, pos: &[u32]) -> Result<ArrayRef, ArrowError> {
        let kind = &self.kind;
        if pos.len() > self.most_values {
            return Err(ArrowError::JsonError(format!(
                "{} values of {kind} would take more memory than `max_frame_bytes` allows",
                pos.len()
            )));
        }
        let is_binary = kind.is_binary();
        for &at in pos.iter().filter(|_| kind.is_numeric() || is_binary) {
            let (TapeElement::Number(text) | TapeElement::String(text)) = tape.get(at) else {
                continue;
            };
            let text = tape.get_string(text);
            if is_binary && !text.len().is_multiple_of(2) {
                return Err(ArrowError::JsonError("its hex has an odd number of digits".into()));
            }
            if !is_binary && !fits(text.trim(), kind) {
                return Err(ArrowError::JsonError(format!("{text} does not fit {kind}")));
            }
        }
        self.inner.decode(tape, pos)
    }
}

/// Whether a number that arrow-json accepts comes through unchanged.
fn fits(text: &str, kind: &DataType) -> bool {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Float16, Float32, Float64};
    let within = |most: f64| text.parse::<f64>().is_ok_and(|it| it.abs() <= most);
    // A sender may write `"NaN"` or `"inf"`, and mean it.
    let is_word = || !text.bytes().any(|byte| byte.is_ascii_digit());
    match kind {
        Float16 => within(65_504.0) || is_word(),
        Float32 => text.parse::<f32>().is_ok_and(f32::is_finite) || is_word(),
        Float64 => within(f64::MAX) || is_word(),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            places(text).is_some_and(|places| places <= i64::from(*scale))
        }
        // What is not written as an integer goes through an `f64`, which is exact below 2^53.
        _ => {
            text.parse::<i64>().is_ok()
                || text.parse::<u64>().is_ok()
                || (places(text).is_some_and(|places| places <= 0)
                    && within(((1u64 << 53) - 1) as f64))
        }
    }
}

/// How many decimal places a number needs. That is negative for a multiple of ten.
fn places(text: &str) -> Option<i64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let written = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits = || digits.bytes().rev().filter(u8::is_ascii_digit);
    match digits().position(|digit| digit != b'0') {
        Some(zeros) => {
            Some(written as i64 - zeros as i64 - i64::from(exponent.parse::<i32>().ok()?))
        }
        None => Some(i64::MIN),
    }
}
