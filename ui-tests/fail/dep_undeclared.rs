use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Audit;

#[handlers]
impl Audit {}

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.dep::<Audit>();
    }
}

fn main() {}
