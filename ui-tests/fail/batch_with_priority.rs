use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice(priority, batch = 8)]
    fn release(&mut self, _amounts: Vec<u64>) {}
}

fn main() {}
