use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start]
    fn start(&mut self, _limit: u64) {}
}

fn main() {}
