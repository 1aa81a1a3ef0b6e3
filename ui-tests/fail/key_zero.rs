use ek_core::prelude::*;

#[plugin(mailbox = 0)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
