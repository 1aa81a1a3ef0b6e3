//! Timestamps, dates, times and durations in NDJSON.

use ek_tcp::TcpBatchSource;
use ek_tcp::arrow_array::Array;

use crate::table::*;
use crate::*;

/// The first integer that a value of the column `v` is stored as, or why it is refused.
fn load(kind: &str, units: &str, value: &str) -> Result<i64, String> {
    let params = format!("port = 0, schema = [{{ name = 'v', type = '{kind}' }}]");
    let units = if units.is_empty() { String::new() } else { format!(", units = {{ {units} }}") };
    let text = format!("[[sources]]\nkey = 'a'\nconnect = 'arrow'\nparams = {{ {params}{units} }}");
    let engine = configured::start(&text).map_err(|error| error.to_string())?;
    let table = Table::default();
    engine.add_plugin(table.clone()).unwrap();
    let monitor = engine.get_named::<TcpBatchSource>("a").unwrap().monitor().wait().unwrap();
    send(monitor.local_addr(), format!("{{\"v\": {value}}}\n"));
    engine.close().unwrap();
    let Some((_, batch)) = table.rows.all().pop() else {
        return Err(table.rejected.all().remove(0).1);
    };
    let mut data = batch["v"].to_data();
    while let Some(child) = data.child_data().first() {
        data = child.clone();
    }
    Ok(match data.data_type().primitive_width() {
        Some(4) => data.buffer::<i32>(0)[0].into(),
        _ => data.buffer::<i64>(0)[0],
    })
}

/// Each case is a type, `units`, a value, and what comes of it.
#[track_caller]
fn hold(cases: &[(&str, &str, &str, Result<i64, &str>)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|case| (case, load(case.0, case.1, case.2)))
        .filter(|(case, found)| match (case.3, found) {
            (Err(words), Err(text)) => !text.contains(words),
            (wanted, found) => wanted.ok() != found.clone().ok(),
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_number_is_in_the_unit_that_is_stated() {
    hold(&[
        ("Timestamp(us)", "v = 'ms'", "1741064767097", Ok(1_741_064_767_097_000)),
        ("Timestamp(ms)", "v = 's'", "1741064767.000", Ok(1_741_064_767_000)),
        ("Timestamp(ms, \"UTC\")", "v = 'S'", "1741064767.097", Ok(1_741_064_767_097)),
        ("Timestamp(ms)", "v = 's'", "\"1741064767.097\"", Ok(1_741_064_767_097)),
        ("Timestamp(ns)", "v = 's'", "1741064767.123456789", Ok(1_741_064_767_123_456_789)),
        ("Timestamp(s)", "v = 'ms'", "1.741064767e12", Ok(1_741_064_767)),
        ("Timestamp(ms)", "v = 's'", "-0.5", Ok(-500)),
        ("Timestamp(ms)", "v = 'ms'", "1741064767", Ok(1_741_064_767)),
        ("Timestamp(ms)", "v = 's'", "\"1970-01-01T00:00:01Z\"", Ok(1000)),
        ("Timestamp(ms)", "v = 's'", "1741064767.0971", Err("more places")),
        ("Timestamp(ns)", "v = 's'", "1741064767097", Err("out of range")),
        ("Timestamp(ns)", "v = 's'", "1e999999999999", Err("does not fit")),
        ("Duration(us)", "v = 'ms'", "-90500", Ok(-90_500_000)),
        ("Time32(ms)", "v = 's'", "1.5", Ok(1500)),
        ("Date32", "v = 's'", "1741046400", Ok(20_151)),
        ("List(Timestamp(ms))", "v = 's'", "[5]", Ok(5000)),
        ("Struct(\"at\": Timestamp(ms))", "'v.at' = 's'", "{\"at\": 5}", Ok(5000)),
        ("Timestamp(ms)", "w = 's'", "5", Err("`units` names \"w\"")),
        ("Int64", "v = 's'", "5", Err("`units` names \"v\"")),
        ("Timestamp(ms)", "v = 'h'", "5", Err("expected `s`, `ms`, `us`, `ns`")),
    ]);
}

#[test]
fn a_number_that_looks_to_be_in_another_unit_says_what_to_set() {
    hold(&[
        ("Timestamp(us)", "", "1741064767097", Err(r#"units = { "v" = "ms" }"#)),
        ("Timestamp(ms)", "", "1741064767.000", Err(r#"units = { "v" = "s" }"#)),
        ("Timestamp(s)", "", "1741064767097000000", Err(r#"units = { "v" = "ns" }"#)),
        ("Timestamp(ns)", "", "-631152000000", Err(r#"units = { "v" = "ms" }"#)),
        ("Timestamp(s)", "", "\"1741064767\"", Err(r#"units = { "v" = "s" }"#)),
        ("Date32", "", "1741046400", Err(r#"units = { "v" = "s" }"#)),
        ("Date64", "", "1728000000", Err(r#"units = { "v" = "s" }"#)),
        ("Timestamp(ms)", "", "1741064767097.0", Ok(1_741_064_767_097)),
        ("Timestamp(ms)", "", "-631152000000", Ok(-631_152_000_000)),
        ("Timestamp(ms)", "", "0", Ok(0)),
    ]);
}

#[test]
fn a_date_may_be_written_as_its_midnight() {
    hold(&[
        ("Date32", "", "\"2025-03-04T00:00:00.000\"", Ok(20_151)),
        ("Date32", "", "\"2025-03-04 00:00:00+01:00\"", Ok(20_151)),
        ("Date32", "", "1741046400000", Ok(20_151)),
        ("Date32", "", "-631152000000", Ok(-7305)),
        ("Date32", "", "20151", Ok(20_151)),
        ("Date64", "", "\"2025-03-04T00:00:00Z\"", Ok(1_741_046_400_000)),
        ("Date32", "", "\"2025-03-04T00:00:00.001\"", Err("time of day")),
        ("Date32", "", "1741046400001", Err("time of day")),
        ("Date32", "", "20250304", Err("time of day")),
        ("Date32", "", "\"2025-03-04Tuesday\"", Err("does not fit")),
    ]);
}

#[test]
fn a_duration_may_be_written_as_iso_8601_does() {
    hold(&[
        ("Duration(s)", "", "\"PT90S\"", Ok(90)),
        ("Duration(ms)", "", "\"P0DT0H1M30S\"", Ok(90_000)),
        ("Duration(ms)", "", "\"-PT90.5S\"", Ok(-90_500)),
        ("Duration(ms)", "", "\"P-1DT23H58M29.500S\"", Ok(-90_500)),
        ("Duration(ns)", "", "\"P400DT0H0M0.000000001S\"", Ok(34_560_000_000_000_001)),
        ("Duration(s)", "", "\"P1W\"", Ok(604_800)),
        ("Duration(s)", "", "\"90\"", Ok(90)),
        ("Duration(s)", "", "\"PT0.5S\"", Err("more places")),
        ("Duration(s)", "", "\"P1M\"", Err("no fixed length")),
    ]);
}

#[test]
fn a_leap_second_has_no_value_of_its_own() {
    hold(&[
        ("Time32(s)", "", "\"23:59:60\"", Err("leap second")),
        ("Time64(us)", "", "\"12:00:60.5\"", Err("leap second")),
        ("Timestamp(s)", "", "\"2016-12-31T23:59:60Z\"", Err("leap second")),
        ("Timestamp(ns)", "", "\"2016-12-31T23:59:59.0000000001Z\"", Err("more places")),
    ]);
}
