use ek_core::prelude::*;

struct Audit;

#[plugin(deps = [Audit])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
