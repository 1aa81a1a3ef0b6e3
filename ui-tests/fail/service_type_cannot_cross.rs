use ek_core::prelude::*;
use ek_nats::OverNats;

pub struct Handle;

#[service]
trait Files {
    #[on_req]
    fn size(&mut self, path: String) -> u64;

    #[on_req]
    fn open(&mut self, path: String) -> Handle;
}

fn main() {
    let _ = MainEngine::builder().import::<dyn Files>("files");
}
