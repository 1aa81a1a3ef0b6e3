use ek_tcp::Framing::{Auto, Len, Line, Nul};
use ek_tcp::{Edge, Framer, Framing};

/// Frames as they are, and each rejection as `!reason`.
fn cut<'a>(mut framer: Framer, reads: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let (mut pending, mut found) = (Vec::new(), Vec::new());
    for (read, edge) in reads.map(|it| (it, Edge::More)).chain([(&[][..], Edge::End)]) {
        pending.extend_from_slice(read);
        let done =
            framer.scan(&pending, edge, |piece| {
                found.push(piece.map_or_else(
                    |(reason, _)| format!("!{reason}").into(),
                    |it| pending[it].to_vec(),
                ));
            });
        pending.drain(..done);
    }
    found
}

#[track_caller]
fn holds(framing: Framing, prefer_newline: bool, longest: usize, input: &str, frames: &[&str]) {
    let (input, framer) = (input.as_bytes(), || Framer::new(framing, prefer_newline, longest));
    let frames: Vec<_> = frames.iter().map(|it| it.as_bytes()).collect();
    for size in 1..=input.len() {
        assert_eq!(cut(framer(), input.chunks(size)), frames, "in reads of {size}");
        assert_eq!(
            cut(framer(), <[_; 2]>::from(input.split_at(size)).into_iter()),
            frames,
            "split at {size}"
        );
    }
}

#[test]
fn lines_end_at_a_newline_or_the_end_and_all_else_is_data() {
    let lines = |input, frames| holds(Line, true, 6, input, frames);
    lines("one\r\n\r\ntwo\n\nend", &["one", "", "two", "", "end"]);
    lines("x\ry\0\nz\r\r\n", &["x\ry\0", "z\r"]);
    lines("sixsix\r\nseven77\nfine\n", &["sixsix", "!too_long", "fine"]);
    lines("far, far too long\nfine\nseven77", &["!too_long", "fine", "!too_long"]);
}

#[test]
fn records_end_at_a_nul_or_the_end_and_all_else_is_data() {
    let records = |input, frames| holds(Nul, true, 6, input, frames);
    records("a\nb\r\0\0\nc\0end", &["a\nb\r", "", "\nc", "end"]);
    records("sixsix\0seven77\0fine\0", &["sixsix", "!too_long", "fine"]);
}

#[test]
fn counted_frames_are_as_long_as_they_say() {
    let counted = |input, frames| holds(Len, true, 6, input, frames);
    counted("3 one\r\n4 t\nwo0 5 ça!\n", &["one", "t\nwo", "", "ça!\n"]);
    counted("7 seven776 sixsix", &["!too_long", "sixsix"]);
    counted("1 a4 cu", &["a", "!cut_off"]);
    counted("1 a12", &["a", "!cut_off"]);
    counted("1 a-1 b1 c", &["a", "!bad_count"]);
    counted("99999999999999999999999 x", &["!bad_count"]);
    counted("999999999999999999 x", &["!too_long"]);
}

#[test]
fn auto_takes_syslog_then_newlines_then_a_chain_of_counts() {
    let auto = |input, frames| holds(Auto, true, 99, input, frames);
    auto("7 <7>x\ny\n4 <7>z", &["<7>x\ny\n", "<7>z"]);
    auto("3 red4 blue", &["red", "blue"]);
    auto("4 disks are full\n2 ok\n", &["4 disks are full", "2 ok"]);
    auto("4 red\n", &["4 red"]);
    auto("500 Server Error", &["500 Server Error"]);
    auto("2 <1b>\n", &["2 <1b>"]);
    auto("<7>plain syslog\n", &["<7>plain syslog"]);
    auto("12:00 noon\n", &["12:00 noon"]);
}

#[test]
fn auto_finds_records_that_end_with_nul() {
    let auto = |input, frames| holds(Auto, true, 30, input, frames);
    auto("<12>one\0<12>two\0", &["<12>one", "<12>two"]);
    auto("{\"a\":1}\0{\"a\":2}\0", &["{\"a\":1}", "{\"a\":2}"]);
    auto("one\0two\0th\nree", &["one", "two", "th\nree"]);
    auto("<11>oh\nTrace\n  <a>\0<12>x\ny\0", &["<11>oh\nTrace\n  <a>", "<12>x\ny"]);
    auto("<12>one\0\n<12>two\0\n", &["<12>one", "<12>two"]);
    auto("{far, far, far, far, far too long\0{}\0", &["!too_long", "{}"]);

    // The first record looks like two lines, and the rest must not wait for a newline.
    auto("<12>a\n<12>b\0<12>c\0<12>d\r\n", &["<12>a", "<12>b", "<12>c", "<12>d"]);
    auto("{}\n\0{}\n\0", &["{}", "{}"]);
    auto("<12>one\nand more\n", &["<12>one", "and more"]);
    auto("a\0b\nc\0\n", &["a\0b", "c\0"]);
    auto("3 a\0b2 \0\0", &["a\0b", "\0\0"]);
}

#[test]
fn auto_delivers_nul_records_without_waiting_for_more() {
    for (input, count) in [("<12>one\0", 1), ("<12>a\nb\0<12>two\0", 2), ("{}\0", 1), ("a\0b\0", 2)]
    {
        let mut frames = 0;
        Framer::new(Auto, true, 99).scan(input.as_bytes(), Edge::More, |_| frames += 1);
        assert_eq!(frames, count, "{input:?}");
    }
}

#[test]
fn without_prefer_newline_a_chain_that_holds_wins() {
    let auto = |input, frames| holds(Auto, false, 99, input, frames);
    auto("4 red\n5 blue\n", &["red\n", "blue\n"]);
    auto("3 red\n4 blue\n", &["red", "blue"]);
    auto("4 disks are full\n", &["4 disks are full"]);
    auto("500 Server Error\n", &["500 Server Error"]);
    auto("\n3 red", &["", "3 red"]);
}

#[test]
fn a_chain_that_holds_for_64_kib_is_counted_whatever_follows() {
    let input = "6 abcdef".repeat(8192) + "2 \n\n";
    for size in [1, 1000, input.len()] {
        let frames = cut(Framer::new(Auto, true, 99), input.as_bytes().chunks(size));
        assert_eq!((frames.len(), &*frames[8192]), (8193, &b"\n\n"[..]));
    }
}

fn random_reads<'a>(
    random: &mut fastrand::Rng,
    mut rest: &'a [u8],
) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        rest.split_off(..random.usize(1..12).min(rest.len())).filter(|it| !it.is_empty())
    })
}

#[test]
fn any_stream_gives_the_same_frames_however_it_is_split() {
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let parts = [
            "1 ", "2 ", "4 ", "0", "12", " ", "\n", "\r", "\r\n", "<1>", "<", "a", "bc", "\0", "{",
        ];
        let input: String =
            (0..random.usize(..14)).map(|_| random.choice(parts).unwrap()).collect();
        let (framing, prefer, longest) = (
            random.choice([Line, Len, Nul, Auto, Auto]).unwrap(),
            random.bool(),
            random.usize(1..9),
        );
        let framer = || Framer::new(framing, prefer, longest);
        let whole = cut(framer(), [input.as_bytes()].into_iter());
        assert_eq!(
            cut(framer(), random_reads(&mut random, input.as_bytes())),
            whole,
            "seed {seed}"
        );
    }
}

#[test]
fn any_frames_come_back_as_they_were_written() {
    for seed in 0..2_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut frames: Vec<Vec<u8>> =
            (0..8).map(|_| (0..random.usize(..30)).map(|_| random.u8(..)).collect()).collect();
        let counted: Vec<_> = frames
            .iter()
            .flat_map(|it| [format!("{} ", it.len()).as_bytes(), it].concat())
            .collect();
        for framing in [Len, Auto] {
            assert_eq!(
                cut(Framer::new(framing, false, 30), random_reads(&mut random, &counted)),
                frames,
                "seed {seed}"
            );
        }
        frames.iter_mut().for_each(|it| it.retain(|&byte| byte != b'\n'));
        let lines: Vec<_> = frames.iter().flat_map(|it| [it, &b"\r\n"[..]].concat()).collect();
        assert_eq!(
            cut(Framer::new(Line, true, 30), random_reads(&mut random, &lines)),
            frames,
            "seed {seed}"
        );
    }
}
