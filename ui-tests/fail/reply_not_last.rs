use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&self, _reply: Reply<bool>, _amount: u64) {}
}

fn main() {}
