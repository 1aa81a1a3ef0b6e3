use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.spawn(|_| 7u8);
    }
}

fn main() {}
