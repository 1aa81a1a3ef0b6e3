use ek_tcp::arrow_array::RecordBatch;
use ek_tcp::arrow_schema::{DataType, Field, Schema};
use ek_tcp::{Column, TcpBatchSource};

use crate::table::*;
use crate::*;

#[test]
fn a_bad_line_is_rejected_with_its_bytes_and_its_neighbours_are_kept() {
    let bad: [&[u8]; 9] = [
        br#"{"id": "x"}"#,
        br#"{"id": 1"#,
        br#"}"#,
        br#"{"id": 1}{"id": 2}"#,
        br#"{"id": 1,,}"#,
        b"null",
        b"[1]",
        b"{\"name\": \"\xff\"}",
        br#"{"name": 5}"#,
    ];
    let mut input = "\u{feff}{\"id\": 0, \"extra\": [1]}\r\n\r\n  \n{}\n".as_bytes().to_vec();
    for (id, line) in (1..).zip(bad) {
        input.extend([line, format!("\n{{\"id\": {id}}}\n").as_bytes()].concat());
    }
    let table = feed(columns(&[("id", "Int64"), ("name", "Utf8")]), &[&input]);
    assert_eq!(
        table.ids(),
        [Some(0), None].into_iter().chain((1..=9).map(Some)).collect::<Vec<_>>()
    );
    let rejected = table.rejected.all();
    assert_eq!(rejected.iter().map(|it| &*it.2).collect::<Vec<_>>(), bad);
    assert!(
        rejected[0].1.starts_with("bad_row from 127.0.0.1") && rejected[0].1.contains("'id'"),
        "{}",
        rejected[0].1
    );
}

#[test]
fn a_number_fits_its_column_exactly_or_not_at_all() {
    let cases: [(&str, &[&str], &[&str]); 11] = [
        (
            "Int64",
            &["-9223372036854775808", "2.0", "1e3", "\"7\""],
            &["1.5", "1e-1", "-9223372036854775809", "9007199254740993.0", "true"],
        ),
        ("UInt8", &["255", "0"], &["256", "-1", "-0.5"]),
        ("Float32", &["0.1", "\"NaN\""], &["1e39", "\"1e39\""]),
        ("Decimal128(5, 2)", &["1.50", "1.500", "\"12.34\"", "0"], &["1.234", "1234.5"]),
        ("Timestamp(ms, \"UTC\")", &["5", "\"2026-01-02T03:04:05Z\""], &["5.5", "\"soon\""]),
        ("Timestamp(s)", &["\"2026-01-02T03:04:05.000+01:00\""], &["\"2026-01-02T03:04:05.5Z\""]),
        ("Time32(s)", &["86399", "\"23:59:59\""], &["86400", "-1", "\"90000\"", "\"01:02:03.5\""]),
        ("Time64(us)", &["\"01:02:03.123456\""], &["86400000000", "\"01:02:03.1234567\""]),
        ("Date32", &["\"2026-01-02\"", "7"], &["\"2026-01-02T23:00:00-05:00\""]),
        ("Date64", &["\"2026-01-02\"", "86400000"], &["\"2026-01-02 23:00:00\"", "5"]),
        ("List(Int8)", &["[1, 2]"], &["[1.5]", "1"]),
    ];
    for (kind, fitting, others) in cases {
        let line = |value: &&str| format!("{{\"v\": {value}}}");
        let input: Vec<_> = others.iter().chain(fitting).map(line).collect();
        let table = feed(columns(&[("v", kind)]), &[input.join("\n").as_bytes()]);
        let rejected: Vec<_> =
            table.rejected.all().into_iter().map(|it| String::from_utf8(it.2).unwrap()).collect();
        assert_eq!(rejected, input[..others.len()], "{kind}");
        assert_eq!(table.rows.all().iter().map(|it| it.1.num_rows()).sum::<usize>(), fitting.len());
    }
}

#[test]
fn a_schema_from_code_may_require_a_column() {
    let source = TcpBatchSource::new(any_port()).with_schema(Schema::new(vec![Field::new(
        "id",
        DataType::Int64,
        false,
    )]));
    let table = feed(source, &[b"{}\n{\"id\": 4}"]);
    assert_eq!((table.ids(), table.reasons()), (vec![Some(4)], vec![Reason::BadRow]));
}

#[test]
fn short_lines_cannot_make_huge_batches() {
    let table =
        feed(columns(&[("v", "FixedSizeList(50000 x Int64)")]), &["{}\n".repeat(100).as_bytes()]);
    let batches: Vec<_> = table.rows.all().into_iter().map(|it| it.1).collect();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 100);
    assert!(batches.iter().all(|it| it.get_array_memory_size() < 3 << 20));

    let lines = format!("{{\"v\": [{}null]}}\n{{}}\n", "null,".repeat(300));
    let table = feed(columns(&[("v", "List(FixedSizeList(50000 x Int64))")]), &[lines.as_bytes()]);
    assert_eq!((table.reasons(), table.rows.all().len()), (vec![Reason::BadRow], 1));
}

#[test]
fn lines_that_are_too_large_together_go_in_several_batches() {
    let schema =
        vec![Column { name: "v".into(), r#type: "List(FixedSizeList(50000 x Int64))".into() }];
    let source = TcpBatchSource::new(Settings { schema, max_frame_bytes: 100, ..any_port() });
    let table = feed(source, &["{\"v\": [null, null]}\n".repeat(8).as_bytes()]);
    assert_eq!(table.rows.all().iter().map(|it| it.1.num_rows()).collect::<Vec<_>>(), [2; 4]);
}

#[test]
fn a_line_that_is_not_json_is_named_for_what_it_is() {
    let input = b"{\"id\": NaN}\n{\"id\": -Infinity}\n{\"NaN\": NaN1}\n";
    let table = feed(columns(&[("id", "Float64")]), &[input, b"\xff\xff\xff\xff\x78\0\0\0"]);
    let words = ["a bare `NaN`", "a bare `Infinity`", "is not JSON", "set `data_format`"];
    let rejected = table.rejected.all();
    assert_eq!(rejected.len(), words.len());
    for ((_, text, _), words) in rejected.iter().zip(words) {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn hex_needs_two_digits_for_each_byte() {
    for kind in ["Binary", "LargeBinary", "BinaryView", "FixedSizeBinary(2)"] {
        let table = feed(columns(&[("v", kind)]), &[br#"{"v": "abc"}"#, br#"{"v": "0abc"}"#]);
        assert_eq!((table.reasons(), table.rows.all().len()), (vec![Reason::BadRow], 1), "{kind}");
    }
}
