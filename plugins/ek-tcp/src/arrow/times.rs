//! Reads timestamps, dates, times and durations from JSON, exactly or not at all.
//!
//! Each value becomes nanoseconds first, and is then divided into its column's unit.

use arrow_array::timezone::Tz;
use arrow_array::types::Date32Type;
use arrow_array::{Array, ArrayRef, Int32Array, Int64Array, make_array};
use arrow_cast::parse::{Parser, string_to_datetime, string_to_time_nanoseconds};
use arrow_json::reader::{ArrayDecoder, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use jiff::SpanRelativeTo;
use jiff::fmt::temporal::SpanParser;

use crate::Unit;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// A moment that is this many seconds from 1970 is a likely one: from 1973 to 2128, or 1811 to 1966.
/// The range is so narrow that no number is in it under two units.
const LIKELY: std::ops::Range<f64> = 1e8..5e9;
/// A greater number in a `Date32` column would be days after the year 10000.
const MOST_DAYS: f64 = 3e6;

const TOO_FINE: &str = "it has more places than the column's unit";
const OUT_OF_RANGE: &str = "it is out of range";
const HAS_TIME: &str = "it has a time of day";
const LEAP_SECOND: &str = "Arrow has no value for a leap second";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Timestamp,
    Date,
    Time,
    Duration,
}

pub(super) struct Times {
    data_type: DataType,
    kind: Kind,
    /// The nanoseconds in the column's unit.
    step: i128,
    /// For text that names none.
    zone: Tz,
    /// The column, as `units` names it.
    path: String,
    /// What `units` says its numbers are in.
    stated: Option<Unit>,
}

fn nanoseconds_in(unit: Unit) -> i128 {
    match unit {
        Unit::Second => SECOND,
        Unit::Millisecond => 1_000_000,
        Unit::Microsecond => 1000,
        Unit::Nanosecond => 1,
    }
}

fn step_of(unit: TimeUnit) -> i128 {
    nanoseconds_in(match unit {
        TimeUnit::Second => Unit::Second,
        TimeUnit::Millisecond => Unit::Millisecond,
        TimeUnit::Microsecond => Unit::Microsecond,
        TimeUnit::Nanosecond => Unit::Nanosecond,
    })
}

impl Times {
    /// `None` for a type that has nothing to do with time.
    pub(super) fn new(
        data_type: &DataType,
        path: &str,
        stated: Option<Unit>,
    ) -> Result<Option<Self>, ArrowError> {
        let (kind, step) = match *data_type {
            DataType::Timestamp(unit, _) => (Kind::Timestamp, step_of(unit)),
            DataType::Date32 => (Kind::Date, DAY),
            DataType::Date64 => (Kind::Date, step_of(TimeUnit::Millisecond)),
            DataType::Time32(unit @ (TimeUnit::Second | TimeUnit::Millisecond))
            | DataType::Time64(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond)) => {
                (Kind::Time, step_of(unit))
            }
            DataType::Duration(unit) => (Kind::Duration, step_of(unit)),
            _ => return Ok(None),
        };
        let zone = match data_type {
            DataType::Timestamp(_, Some(zone)) => zone.parse()?,
            _ => "+00:00".parse()?,
        };
        Ok(Some(Self { data_type: data_type.clone(), kind, step, zone, path: path.into(), stated }))
    }

    /// The column's value for so many nanoseconds.
    fn value(&self, nanoseconds: i128) -> Result<i64, String> {
        let why = match self.kind {
            Kind::Date if nanoseconds % DAY != 0 => HAS_TIME,
            Kind::Time if !(0..DAY).contains(&nanoseconds) => OUT_OF_RANGE,
            _ if nanoseconds % self.step != 0 => TOO_FINE,
            _ => {
                let value = i64::try_from(nanoseconds / self.step).ok();
                let fits = |&value: &i64| !self.is_narrow() || i32::try_from(value).is_ok();
                return value.filter(fits).ok_or_else(|| OUT_OF_RANGE.into());
            }
        };
        Err(why.into())
    }

    fn is_narrow(&self) -> bool {
        self.data_type.primitive_width() == Some(4)
    }

    fn read_number(&self, text: &str) -> Result<i128, String> {
        if let Some(unit) = self.stated {
            return scaled(text, nanoseconds_in(unit));
        }
        if matches!(self.kind, Kind::Time | Kind::Duration) {
            return scaled(text, self.step);
        }
        let is_days = self.step == DAY && text.parse().is_ok_and(|it: f64| it.abs() <= MOST_DAYS);
        // pandas writes a date as the milliseconds of its midnight.
        let step = match self.kind {
            Kind::Date if !is_days => nanoseconds_in(Unit::Millisecond),
            _ => self.step,
        };
        match likely_unit(text) {
            Some(unit) if nanoseconds_in(unit) != step => {
                Err(format!("it looks to be in another unit; {}", self.how_to_state(unit)))
            }
            _ => scaled(text, step),
        }
    }

    fn how_to_state(&self, unit: Unit) -> String {
        format!("if it is in {unit}, set `units = {{ {:?} = \"{unit}\" }}`", self.path)
    }

    fn read_text(&self, text: &str) -> Result<i128, String> {
        let is_moment = matches!(self.kind, Kind::Timestamp | Kind::Date);
        // Digits alone may also be a date, such as 20250304.
        if decimal(text).is_some() && (self.stated.is_some() || !is_moment) {
            return self.read_number(text);
        }
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
            return Err(TOO_FINE.into());
        }
        let read = match self.kind {
            Kind::Timestamp => self.read_timestamp(text),
            Kind::Date => self.read_date(text),
            Kind::Time if text.split(':').nth(2).is_some_and(|it| it.starts_with("60")) => {
                Err(LEAP_SECOND.into())
            }
            Kind::Time => string_to_time_nanoseconds(text).map(i128::from).map_err(text_of),
            Kind::Duration => read_duration(text),
        };
        read.map_err(|why| match likely_unit(text) {
            Some(unit) => format!("it is a number in quotes; {}", self.how_to_state(unit)),
            None => why,
        })
    }

    fn read_timestamp(&self, text: &str) -> Result<i128, String> {
        let moment = string_to_datetime(&self.zone, text).map_err(text_of)?;
        match i128::from(moment.timestamp_subsec_nanos()) {
            SECOND.. => Err(LEAP_SECOND.into()),
            fraction => Ok(i128::from(moment.timestamp()) * SECOND + fraction),
        }
    }

    /// The day as it is written, whatever zone follows its midnight.
    fn read_date(&self, text: &str) -> Result<i128, String> {
        let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, ""));
        if date != text {
            self.read_timestamp(text)?;
        }
        if time.trim_start_matches(['0', ':', '.']).starts_with(|it: char| it.is_ascii_digit()) {
            return Err(HAS_TIME.into());
        }
        Ok(i128::from(Date32Type::parse(date).ok_or("it is not a date")?) * DAY)
    }
}

fn text_of(error: impl ToString) -> String {
    error.to_string()
}

/// A day is 24 hours, as it is to those who write such durations.
fn read_duration(text: &str) -> Result<i128, String> {
    // pandas writes -1 s as `P-1DT23H59M59S`, where only the days are negative.
    if let Some((days, rest)) = text.strip_prefix("P-").and_then(|it| it.split_once('D')) {
        let days: u32 = days.parse().map_err(text_of)?;
        return Ok(read_duration(&format!("P0D{rest}"))? - i128::from(days) * DAY);
    }
    let span = SpanParser::new().parse_span(text).map_err(text_of)?;
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err("months and years have no fixed length".into());
    }
    Ok(span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(text_of)?.as_nanos())
}

/// The unit in which a number is a likely moment.
fn likely_unit(text: &str) -> Option<Unit> {
    let size = text.parse::<f64>().ok()?.abs();
    let units = [Unit::Second, Unit::Millisecond, Unit::Microsecond, Unit::Nanosecond];
    units.into_iter().find(|&unit| LIKELY.contains(&(size * nanoseconds_in(unit) as f64 / 1e9)))
}

/// A decimal number as its digits, and the power of ten that they are multiplied by.
fn decimal(text: &str) -> Option<(i128, i32)> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some((whole.into(), 0));
    }
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    if !fraction.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    Some(([whole, fraction].concat().parse().ok()?, exponent))
}

/// The nanoseconds in so many steps.
fn scaled(text: &str, step: i128) -> Result<i128, String> {
    let (digits, exponent) = decimal(text).ok_or("it has too many digits")?;
    let product = digits.checked_mul(step).ok_or(OUT_OF_RANGE)?;
    let power = 10i128.checked_pow(exponent.unsigned_abs());
    match exponent {
        0.. => Ok(power.and_then(|it| product.checked_mul(it)).ok_or(OUT_OF_RANGE)?),
        _ => Ok(product / power.filter(|it| product % it == 0).ok_or(TOO_FINE)?),
    }
}

impl ArrayDecoder for Times {
    fn decode(&mut self, tape: &Tape<'_>, pos: &[u32]) -> Result<ArrayRef, ArrowError> {
        let read = |&at: &u32| {
            let (text, nanoseconds) = match tape.get(at) {
                TapeElement::Null => return Ok(None),
                TapeElement::Number(text) => {
                    let text = tape.get_string(text);
                    (text, self.read_number(text))
                }
                TapeElement::String(text) => {
                    let text = tape.get_string(text).trim();
                    (text, self.read_text(text))
                }
                _ => return Err(tape.error(at, "a number or text")),
            };
            nanoseconds.and_then(|it| self.value(it)).map(Some).map_err(|why| {
                ArrowError::JsonError(format!("{text} does not fit {}: {why}", self.data_type))
            })
        };
        let values: Int64Array = pos.iter().map(read).collect::<Result<_, _>>()?;
        let data = match self.is_narrow() {
            true => Int32Array::from_unary(&values, |value| value as i32).into_data(),
            false => values.into_data(),
        };
        Ok(make_array(data.into_builder().data_type(self.data_type.clone()).build()?))
    }
}
