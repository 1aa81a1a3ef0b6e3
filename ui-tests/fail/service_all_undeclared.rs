use ek_core::prelude::*;

#[service]
trait Pricing {
    #[on_req]
    fn price(&mut self) -> u64;
}

#[plugin(deps = [dyn Pricing])]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.all::<dyn Pricing>();
    }
}

fn main() {}
