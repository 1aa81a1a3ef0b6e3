use ek_core::prelude::*;

#[plugin(name = "account")]
#[derive(Default)]
struct Account;

#[handlers]
impl Account {
    #[on_req]
    fn close(&self, ctx: &Ctx<Self>) {
        ctx.retire();
    }
}

fn main() {}
