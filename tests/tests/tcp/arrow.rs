use std::sync::Arc;

use ek_tcp::arrow_array::cast::AsArray;
use ek_tcp::arrow_array::types::{Int8Type, Int64Type};
use ek_tcp::arrow_array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch};
use ek_tcp::arrow_schema::{DataType, Field, Schema};
use ek_tcp::{Column, DataFormat, Rows, TcpBatchSource};

use crate::*;

#[plugin(manual)]
#[derive(Clone, Default)]
struct Table {
    rows: Trace<(Option<Arc<str>>, RecordBatch)>,
    rejected: Trace<(Reason, String, Vec<u8>)>,
}

#[handlers]
impl Table {
    #[on_event]
    fn rows(&mut self, rows: &Rows) {
        self.rows.push((rows.tag.clone(), rows.batch.clone()));
    }

    #[on_event]
    fn rejected(&mut self, it: &Rejected) {
        self.rejected.push((it.reason, it.to_string(), it.bytes.to_vec()));
    }
}

impl Table {
    fn ids(&self) -> Vec<Option<i64>> {
        self.rows
            .all()
            .iter()
            .flat_map(|(_, batch)| batch["id"].as_primitive::<Int64Type>().iter())
            .collect()
    }

    fn reasons(&self) -> Vec<Reason> {
        self.rejected.all().into_iter().map(|it| it.0).collect()
    }
}

fn host(source: TcpBatchSource) -> (MainEngine, Monitor, Table) {
    let table = Table::default();
    let engine = quiet().plugin(table.clone()).plugin(source).start().unwrap();
    let monitor = engine.get::<TcpBatchSource>().unwrap().monitor().wait().unwrap();
    (engine, monitor, table)
}

/// Sends each input on a connection of its own, one after another.
fn feed(source: TcpBatchSource, inputs: &[&[u8]]) -> Table {
    let (engine, monitor, table) = host(source);
    for (number, input) in (1..).zip(inputs) {
        let _ = send(monitor.local_addr(), "").write_all(input);
        eventually(|| matches!(monitor.counters(), it if (it.connections, it.open) == (number, 0)));
    }
    engine.close().unwrap();
    table
}

fn columns(columns: &[(&str, &str)]) -> TcpBatchSource {
    let schema = columns
        .iter()
        .map(|&(name, kind)| Column { name: name.into(), r#type: kind.into() })
        .collect();
    TcpBatchSource::new(Settings { schema, ..any_port() })
}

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

/// Its bytes include newlines, and it has a dictionary.
fn batch(id: i64) -> RecordBatch {
    let words: DictionaryArray<Int8Type> = ["a\nb"].into_iter().collect();
    RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef),
        ("word", Arc::new(words)),
    ])
    .unwrap()
}

fn stream(ids: &[i64]) -> Vec<u8> {
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch(0).schema()).unwrap();
    ids.iter().for_each(|&id| writer.write(&batch(id)).unwrap());
    writer.into_inner().unwrap()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [format!("{} ", bytes.len()).as_bytes(), bytes].concat()
}

fn arrow(data_format: DataFormat, tcp_recv_bytes: usize) -> TcpBatchSource {
    TcpBatchSource::new(Settings {
        data_format,
        tcp_recv_bytes,
        max_frame_bytes: 4096,
        ..any_port()
    })
}

#[test]
fn streams_come_back_to_back_bare_or_counted_however_they_are_read() {
    let unended = stream(&[5]);
    let unended = &unended[..unended.len() - 8];
    let input = [
        &stream(&[1, 10]),
        &stream(&[]),
        &counted(&stream(&[3])),
        &b"\n"[..],
        &counted(unended),
        unended,
    ]
    .concat();
    for size in [1, 100, 1 << 16] {
        let table = feed(arrow(DataFormat::ArrowIpc, size), &[&input]);
        assert_eq!(table.rows.all(), [1, 10, 3, 5, 5].map(|id| (None, batch(id))));
        assert_eq!(table.reasons(), []);
    }
}

#[test]
fn a_stream_may_outgrow_the_frame_limit_and_delivers_as_it_goes() {
    let (_engine, monitor, table) = host(arrow(DataFormat::ArrowIpc, 1 << 16));
    let long = stream(&[7; 100]);
    let _open = send(monitor.local_addr(), &long[..long.len() - 8]);
    eventually(|| table.ids() == [Some(7); 100]);
}

#[test]
fn a_tag_stays_with_its_stream() {
    let tagged = |tag: &str, id| {
        [&(tag.len() as u32).to_be_bytes(), tag.as_bytes(), &stream(&[id])].concat()
    };
    let input = [tagged("ten\nbytes!", 1), counted(&tagged("né", 2)), tagged("", 3)].concat();
    for size in [1, 1 << 16] {
        let table =
            feed(arrow(DataFormat::ArrowFramed, size), &[&input, b"\0\0\0\x01\xff", b"\x7f\0\0\0"]);
        assert_eq!(
            table.rows.all(),
            [("ten\nbytes!", 1), ("né", 2), ("", 3)].map(|(tag, id)| (Some(tag.into()), batch(id)))
        );
        assert_eq!(table.reasons(), [Reason::BadStream, Reason::TooLong]);
    }
}

#[test]
fn a_bad_stream_ends_its_connection_alone() {
    let good = stream(&[1]);
    let inputs: [&[u8]; 7] = [
        &[&good, &b"junk"[..], &good].concat(),
        b"\xff\xff\xff\xff\xff\xff\xff\x7f",
        b"5000 ",
        &good[..good.len() - 9],
        &counted(&good[..50]),
        b"\xff\xff\xff\xff\x08\0\0\0garbage!",
        &good,
    ];
    let table = feed(arrow(DataFormat::ArrowIpc, 1 << 16), &inputs);
    use Reason::{BadStream, CutOff, TooLong};
    assert_eq!(table.reasons(), [BadStream, TooLong, TooLong, CutOff, BadStream, BadStream]);
    assert_eq!(table.ids(), [Some(1); 2]);
}

#[test]
fn no_corruption_of_a_stream_ends_the_source() {
    let (good, mut random) = (stream(&[1, 2]), fastrand::Rng::with_seed(1));
    let corrupt = |_| {
        let mut bytes = good.clone();
        (0..random.usize(1..4)).for_each(|_| {
            bytes[random.usize(..good.len())] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap()
        });
        bytes
    };
    let inputs: Vec<_> = (0..1500).map(corrupt).chain([stream(&[-77])]).collect();
    let table = feed(
        arrow(DataFormat::ArrowIpc, 1 << 16),
        &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    );
    assert_eq!(table.rows.all().pop(), Some((None, batch(-77))));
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
fn a_stream_without_its_tag_is_called_that() {
    let settings = Settings { data_format: DataFormat::ArrowFramed, ..any_port() };
    let rejected = feed(TcpBatchSource::new(settings), &[&stream(&[1])]).rejected.all();
    assert!(rejected[0].1.contains("has no tag"), "{rejected:?}");
}
