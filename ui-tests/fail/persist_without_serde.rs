use ek_core::prelude::*;

#[plugin(persist)]
#[derive(Default)]
struct Account;

#[handlers]
impl Account {
    #[on_req]
    fn balance(&self) {}
}

fn main() {}
