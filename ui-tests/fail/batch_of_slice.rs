use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice(batch = 8)]
    fn release(&mut self, _amounts: &[u64]) {}
}

fn main() {}
