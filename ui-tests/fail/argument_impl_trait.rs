use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    fn release(&mut self, _amount: impl Into<u64>) {}
}

fn main() {}
