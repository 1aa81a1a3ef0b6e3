use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn limit(&self) -> impl Into<u64> {
        1u8
    }
}

fn main() {}
