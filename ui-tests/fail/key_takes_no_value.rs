use ek_core::prelude::*;

#[plugin(manual = true)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
