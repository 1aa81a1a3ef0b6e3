use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event]
    fn tick(&mut self, _bid: &u64, _ask: &u64) {}
}

fn main() {}
