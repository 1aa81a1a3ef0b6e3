use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn limit(&self) -> std::rc::Rc<u64> {
        1.into()
    }
}

fn main() {}
