use ek_core::prelude::*;

struct Tick;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_timer(every = "1s")]
    fn tick(&mut self, _tick: Tick) {}
}

fn main() {}
