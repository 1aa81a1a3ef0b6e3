use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn account(&self) -> &str {
        "a"
    }
}

fn main() {}
