use ek_core::prelude::*;

#[plugin(keyed = u64, pool = 2)]
#[derive(Default)]
struct Account;

#[handlers]
impl Account {
    #[on_req]
    fn balance(&self) {}
}

fn main() {}
