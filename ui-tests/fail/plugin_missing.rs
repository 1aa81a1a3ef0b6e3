use ek_core::prelude::*;

#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, _ctx: &Ctx<Self>) {}
}

fn main() {}
