use ek_core::prelude::*;

#[plugin(name = "9 lives")]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
