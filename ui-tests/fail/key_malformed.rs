use ek_core::prelude::*;

#[plugin(deps [Risk])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
