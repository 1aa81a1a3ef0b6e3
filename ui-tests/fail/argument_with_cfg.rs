use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn reserve(&mut self, #[cfg(any())] _amount: u64) {}
}

fn main() {}
