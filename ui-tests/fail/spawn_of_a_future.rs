use ek_core::prelude::*;

fn _start<P: 'static>(ctx: &Ctx<P>) {
    ctx.spawn(async {});
}

fn main() {}
