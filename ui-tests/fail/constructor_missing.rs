use ek_core::prelude::*;

#[plugin]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
