use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_timer(every = "1s")]
    fn tick(&mut self, _missed: u64) {}
}

fn main() {}
