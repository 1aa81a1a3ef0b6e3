//! Refuses the JSON values that arrow-json would change to make them fit: it cuts 1.5 to 1 for an
//! integer, rounds a decimal or a time, and makes infinity of a large float. It also refuses to
//! fill much memory from little text, as nulls in a wide column would.

use arrow_array::ArrayRef;
use arrow_json::reader::{ArrayDecoder, DecoderContext, DecoderFactory, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, FieldRef, TimeUnit};

#[derive(Debug)]
pub(super) struct Exact {
    /// How much one column of a batch may take.
    pub(super) most_bytes: usize,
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

impl DecoderFactory for Exact {
    fn make_default_decoder(
        &self,
        ctx: &DecoderContext,
        field: &FieldRef,
        is_nullable: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        let (kind, inner) =
            (field.data_type().clone(), ctx.make_builtin_decoder(field, is_nullable)?);
        Ok(Some(Box::new(Guard { most_values: self.most_bytes / width(&kind), kind, inner })))
    }
}

impl ArrayDecoder for Guard {
    fn decode(&mut self, tape: &Tape<'_>, pos: &[u32]) -> Result<ArrayRef, ArrowError> {
        let kind = &self.kind;
        if pos.len() > self.most_values {
            let why = format!("{} values of {kind} would take too much memory", pos.len());
            return Err(ArrowError::JsonError(why));
        }
        for &at in pos.iter().filter(|_| kind.is_primitive()) {
            let (text, quoted) = match tape.get(at) {
                TapeElement::Number(text) => (tape.get_string(text), false),
                TapeElement::String(text) => (tape.get_string(text), true),
                _ => continue,
            };
            let is_number = !quoted || kind.is_numeric();
            if (is_number && !fits(text.trim(), kind)) || !fits_in_time(text.trim(), quoted, kind) {
                return Err(ArrowError::JsonError(format!("{text} does not fit {kind}")));
            }
        }
        self.inner.decode(tape, pos)
    }
}

/// Whether a time is within its day and no finer than its unit, and a date has no time.
fn fits_in_time(text: &str, quoted: bool, kind: &DataType) -> bool {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    let no_finer = |unit| {
        let fraction = text.split_once('.').filter(|_| quoted).map_or("", |(_, it)| it);
        fraction.bytes().take_while(u8::is_ascii_digit).skip(digits(unit)).all(|it| it == b'0')
    };
    let number = text.parse::<f64>().ok();
    match kind {
        DataType::Timestamp(unit, _) => no_finer(unit),
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let day = 0.0..86_400.0 * 10f64.powi(digits(unit) as i32);
            no_finer(unit) && number.is_none_or(|it| day.contains(&it))
        }
        DataType::Date64 if !quoted => number.is_some_and(|it| it % 86_400_000.0 == 0.0),
        DataType::Date32 | DataType::Date64 => !text.contains([':', 'T', 't', ' ']),
        _ => true,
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
