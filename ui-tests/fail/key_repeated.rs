use ek_core::prelude::*;

#[plugin(mailbox = 8, mailbox = 9)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {}

fn main() {}
