use ek_core::prelude::*;

#[plugin(name = "9", colour = red)]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(self) {}

    #[on_event]
    fn tick(&mut self, _price: u64) {}
}

fn main() {}
