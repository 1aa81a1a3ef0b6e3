//! The hash of a key, which chooses an instance of a pool.

use std::hash::{BuildHasher, Hash, Hasher};

/// Equal integers hash alike whatever their types, so that `7u32` and `7u64` reach one instance.
#[inline]
pub(super) fn hash(key: impl Hash) -> u64 {
    let mut hasher = Widening(foldhash::quality::FixedState::default().build_hasher());
    key.hash(&mut hasher);
    hasher.finish()
}

struct Widening<H>(H);

macro_rules! widen {
    ($($method:ident: $integer:ty),*) => {$(
        #[inline]
        fn $method(&mut self, number: $integer) {
            self.0.write_i128(number as i128);
        }
    )*};
}

impl<H: Hasher> Hasher for Widening<H> {
    widen!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128);
    widen!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_i128: i128);
    widen!(write_usize: usize, write_isize: isize);

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}
