use ek_core::prelude::*;

#[plugin(pool = per_core, shared = "desk")]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
