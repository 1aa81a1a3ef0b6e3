use ek_core::prelude::*;

#[plugin(deps = [Risk])]
#[derive(Default)]
struct Audit;

#[handlers]
impl Audit {}

#[plugin(deps = [Audit])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
