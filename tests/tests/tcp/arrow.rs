use std::sync::Arc;

use arrow_ipc::CompressionType;
use arrow_ipc::writer::{DictionaryHandling, IpcWriteOptions, StreamWriter};
use ek_tcp::arrow_array::types::Int8Type;
use ek_tcp::arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
};
use ek_tcp::{DataFormat, Rows, TcpBatchSource};

use crate::table::*;
use crate::*;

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
    let mut writer = StreamWriter::try_new(Vec::new(), &batch(0).schema()).unwrap();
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
fn a_stream_without_its_tag_is_called_that() {
    let settings = Settings { data_format: DataFormat::ArrowFramed, ..any_port() };
    let rejected = feed(TcpBatchSource::new(settings), &[&stream(&[1])]).rejected.all();
    assert!(rejected[0].1.contains("has no tag"), "{rejected:?}");
}

fn written(batches: impl IntoIterator<Item = RecordBatch>, options: IpcWriteOptions) -> Vec<u8> {
    let mut batches = batches.into_iter().peekable();
    let schema = batches.peek().unwrap().schema();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &schema, options).unwrap();
    batches.for_each(|batch| writer.write(&batch).unwrap());
    writer.into_inner().unwrap()
}

fn compressed(codec: CompressionType) -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap()
}

fn sevens(count: usize) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![7; count]));
    RecordBatch::try_from_iter([("id", ids)]).unwrap()
}

fn by_default() -> TcpBatchSource {
    TcpBatchSource::new(Settings { data_format: DataFormat::ArrowIpc, ..any_port() })
}

#[test]
fn what_is_not_a_little_endian_stream_is_named() {
    // A schema whose `endianness` is `Big`.
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let schema = arrow_ipc::SchemaArgs {
        endianness: arrow_ipc::Endianness::Big,
        fields: Some(builder.create_vector::<flatbuffers::WIPOffset<_>>(&[])),
        ..Default::default()
    };
    let message = arrow_ipc::MessageArgs {
        version: arrow_ipc::MetadataVersion::V5,
        header_type: arrow_ipc::MessageHeader::Schema,
        header: Some(arrow_ipc::Schema::create(&mut builder, &schema).as_union_value()),
        ..Default::default()
    };
    let message = arrow_ipc::Message::create(&mut builder, &message);
    builder.finish(message, None);
    let metadata = builder.finished_data();
    let big = [&[0xff; 4], &(metadata.len() as u32).to_le_bytes(), metadata].concat();

    let file = [b"ARROW1\0\0", &*stream(&[1])].concat();
    for (format, input, words) in [
        (DataFormat::ArrowIpc, &*big, "big-endian"),
        (DataFormat::ArrowIpc, &file, "an Arrow file"),
        (DataFormat::ArrowFramed, &file, "an Arrow file"),
        (DataFormat::ArrowIpc, b"PAR1\x15\x04\x15", "a Parquet file"),
        (DataFormat::ArrowIpc, b"{\"id\": 1}\n", "set `data_format`"),
        (DataFormat::ArrowIpc, &written([sevens(600)], Default::default()), "`max_frame_bytes`"),
    ] {
        for size in [1, 1 << 16] {
            let rejected = feed(arrow(format, size), &[input]).rejected.all();
            assert!(matches!(&*rejected, [it] if it.1.contains(words)), "{words}: {rejected:?}");
        }
    }
}

#[test]
fn compressed_streams_are_read_and_limited_by_what_they_expand_to() {
    for codec in [CompressionType::LZ4_FRAME, CompressionType::ZSTD] {
        let fitting = written([sevens(400), sevens(0), sevens(1)], compressed(codec));
        let with_dictionary = written([batch(1)], compressed(codec));
        let large = written([sevens(10_000)], compressed(codec));
        assert!(large.len() < 4096);
        let table =
            feed(arrow(DataFormat::ArrowIpc, 1 << 16), &[&fitting, &large, &with_dictionary]);
        let batches: Vec<_> = table.rows.all().into_iter().map(|it| it.1).collect();
        assert_eq!(batches, [sevens(400), sevens(0), sevens(1), batch(1)]);
        assert_eq!(table.reasons(), [Reason::TooLong]);
    }
}

#[test]
fn the_default_limit_takes_a_whole_table_in_one_batch() {
    let table = feed(by_default(), &[&written([sevens(3_000_000)], Default::default())]);
    assert_eq!((table.reasons(), table.rows.all()), (vec![], vec![(None, sevens(3_000_000))]));
}

/// It takes no batch until its gate is open.
#[plugin(manual)]
struct Slow(Gate);

#[handlers]
impl Slow {
    #[on_event]
    fn rows(&mut self, _: &Rows) {
        self.0.pass();
    }
}

#[test]
fn a_slow_subscriber_stops_the_source_by_what_its_batches_keep_alive() {
    const BATCHES: usize = 40;
    let long_word = "x".repeat(2 << 20);
    let growing = || {
        (1..=BATCHES).map(|count| {
            let words = (0..count).map(|n| if n == 0 { long_word.clone() } else { n.to_string() });
            let words = Arc::new(StringArray::from_iter_values(words));
            let column: ArrayRef = Arc::new(DictionaryArray::new(Int32Array::from(vec![0]), words));
            RecordBatch::try_from_iter([("word", column)]).unwrap()
        })
    };
    let zstd = compressed(CompressionType::ZSTD);
    let deltas = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    for input in [
        written(growing(), deltas),
        written(growing(), IpcWriteOptions::default()),
        written(vec![sevens(1 << 18); BATCHES], zstd),
    ] {
        let gate = Gate::default();
        let engine = quiet().plugin(Slow(gate.clone())).plugin(by_default()).start().unwrap();
        let monitor = engine.get::<TcpBatchSource>().unwrap().monitor().wait().unwrap();
        let address = monitor.local_addr();
        let sender = std::thread::spawn(move || send(address, input));
        let published = || engine.stats()["slow"].accepted as usize;
        eventually(|| published() > 0);
        std::thread::sleep(10 * BRIEFLY);
        // Each has 2 MiB of its own, and subscribers may hold 16.
        let held = published();
        gate.open();
        assert!(held <= 9, "{held}");
        sender.join().unwrap();
        eventually(|| published() == BATCHES);
    }
}

#[test]
fn connections_take_turns_to_expand_their_dictionaries() {
    const SENDERS: usize = 6;
    let words = Arc::new(StringArray::from_iter_values(["x".repeat(2 << 20)]));
    let column: ArrayRef = Arc::new(DictionaryArray::new(Int32Array::from(vec![0]), words));
    let batch = RecordBatch::try_from_iter([("word", column)]).unwrap();
    let input = written([batch], compressed(CompressionType::ZSTD));
    let settings = Settings {
        data_format: DataFormat::ArrowIpc,
        max_buffered_bytes: 1 << 20,
        max_frame_bytes: 4 << 20,
        ..any_port()
    };
    let (_engine, monitor, table) = host(TcpBatchSource::new(settings));

    // Each stream stays open, and so keeps its dictionary.
    let unended = &input[..input.len() - 8];
    let senders = [(); SENDERS].map(|()| send(monitor.local_addr(), unended));
    eventually(|| monitor.counters().bytes == (SENDERS * unended.len()) as u64);
    eventually(|| table.rows.all().len() >= 3);
    std::thread::sleep(BRIEFLY);
    // Two fit in the two limits together, and one more may go beyond.
    assert_eq!(table.rows.all().len(), 3);
    drop(senders);
    eventually(|| table.rows.all().len() == SENDERS);
    assert_eq!(table.reasons(), []);
}
