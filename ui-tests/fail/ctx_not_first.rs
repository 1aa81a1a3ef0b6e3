use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_notice]
    fn release(&mut self, _amount: u64, _ctx: &Ctx<Self>) {}
}

fn main() {}
