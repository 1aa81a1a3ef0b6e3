use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_event("eReq.audit")]
    fn spy(&mut self) {}
}

fn main() {}
