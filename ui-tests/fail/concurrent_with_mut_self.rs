use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Fetcher;

#[handlers]
impl Fetcher {
    #[on_notice(concurrent = 8)]
    async fn fetch(&mut self) {}
}

fn main() {}
