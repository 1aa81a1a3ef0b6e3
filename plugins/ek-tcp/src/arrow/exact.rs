//! Refuses the JSON numbers that arrow-json would change to make them fit: it cuts 1.5 to 1 for an
//! integer, rounds a decimal, and makes infinity of a large float.

use arrow_array::ArrayRef;
use arrow_json::reader::{ArrayDecoder, DecoderContext, DecoderFactory, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, FieldRef};

#[derive(Debug)]
pub(super) struct Exact;

struct Guard(DataType, Box<dyn ArrayDecoder>);

impl DecoderFactory for Exact {
    fn make_default_decoder(
        &self,
        ctx: &DecoderContext,
        field: &FieldRef,
        is_nullable: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        let kind = field.data_type();
        if !kind.is_primitive() {
            return Ok(None);
        }
        Ok(Some(Box::new(Guard(kind.clone(), ctx.make_builtin_decoder(field, is_nullable)?))))
    }
}

impl ArrayDecoder for Guard {
    fn decode(&mut self, tape: &Tape<'_>, pos: &[u32]) -> Result<ArrayRef, ArrowError> {
        for &at in pos {
            let text = match tape.get(at) {
                TapeElement::Number(text) => tape.get_string(text),
                TapeElement::String(text) if self.0.is_numeric() => tape.get_string(text),
                _ => continue,
            };
            if !fits(text.trim(), &self.0) {
                return Err(ArrowError::JsonError(format!("{text} does not fit {}", self.0)));
            }
        }
        self.1.decode(tape, pos)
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
