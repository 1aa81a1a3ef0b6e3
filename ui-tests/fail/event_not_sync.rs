use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event]
    fn tick(&mut self, _price: &std::cell::Cell<u64>) {}
}

fn main() {}
