use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_timer(every = "100")]
    fn tick(&mut self) {}
}

fn main() {}
