use ek_core::prelude::*;

#[plugin(thread, shared)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
