use ek_core::prelude::*;

#[plugin(overflow = drop)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
