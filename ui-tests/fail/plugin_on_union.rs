use ek_core::prelude::*;

#[plugin(manual)]
union Risk {
    low: u8,
}

#[handlers]
impl Risk {}

fn main() {}
