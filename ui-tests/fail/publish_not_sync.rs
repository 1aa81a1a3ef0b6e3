use ek_core::prelude::*;

#[plugin(publishes = [std::cell::Cell<u64>])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
