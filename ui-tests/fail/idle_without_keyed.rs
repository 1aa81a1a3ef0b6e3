use ek_core::prelude::*;

#[plugin(idle = "10m")]
#[derive(Default)]
struct Account;

#[handlers]
impl Account {
    #[on_req]
    fn balance(&self) {}
}

fn main() {}
