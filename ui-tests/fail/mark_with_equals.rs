use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event = "eTick"]
    fn tick(&mut self, _: &u8) {}
}

fn main() {}
