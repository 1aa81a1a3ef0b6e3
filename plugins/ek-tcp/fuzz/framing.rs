//! Any stream gives the same pieces however it is split, and no frame is over the limit.
#![no_main]

use ek_tcp::{Edge, Framer, Framing, Reason};

fn cut(options: u8, longest: usize, stream: &[u8], read: usize) -> Vec<Result<Vec<u8>, Reason>> {
    let framing =
        [Framing::Line, Framing::Len, Framing::Nul, Framing::Auto][usize::from(options & 3)];
    let mut framer = Framer::new(framing, options & 4 == 0, longest);
    let last = if options & 8 == 0 { Edge::End } else { Edge::Cut };
    let (mut pending, mut pieces) = (Vec::new(), Vec::new());
    for (read, edge) in stream.chunks(read).map(|it| (it, Edge::More)).chain([(&[][..], last)]) {
        pending.extend_from_slice(read);
        let done = framer.scan(&pending, edge, |piece| {
            assert!(
                piece
                    .as_ref()
                    .map_or_else(|(_, it)| it.end <= pending.len(), |it| it.len() <= longest)
            );
            pieces.push(piece.map(|it| pending[it].to_vec()).map_err(|(reason, _)| reason));
        });
        pending.drain(..done);
        assert!(pending.len() <= (longest + 20).max(64 << 10));
    }
    assert!(pending.is_empty());
    pieces
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[options, longest, read, ref stream @ ..] = input else { return };
    let longest = usize::from(longest) + 1;
    let whole = cut(options, longest, stream, usize::MAX);
    assert_eq!(cut(options, longest, stream, usize::from(read) + 1), whole);
});
