use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Audit;

#[handlers]
impl Audit {}

#[plugin(deps = [Audit, Audit])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
