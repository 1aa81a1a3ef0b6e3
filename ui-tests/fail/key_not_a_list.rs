use ek_core::prelude::*;

#[plugin(deps = Audit)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
