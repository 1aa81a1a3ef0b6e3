use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Cache;

#[handlers]
impl Cache {}

#[plugin(deps = [Cache])]
#[derive(Default)]
struct Orders;

#[handlers]
impl Orders {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.optional::<Cache>();
    }
}

fn main() {}
