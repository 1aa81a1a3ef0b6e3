use ek_core::prelude::*;

#[plugin(mailbx = 8)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
