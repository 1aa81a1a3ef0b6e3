use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Risk;

#[handlers]
impl Risk {
    #[on_req]
    fn limit(&self, _reply: Reply<std::rc::Rc<u64>>) {}
}

fn main() {}
