use ek_core::prelude::*;

#[plugin(keyed = u64)]
#[derive(Default)]
struct Account;

#[handlers]
impl Account {
    #[on_req]
    fn balance(&self) {}
}

fn main() {
    let engine = MainEngine::builder().with::<Account>().start().unwrap();
    let _ = engine.get::<Account>().unwrap().balance();
}
