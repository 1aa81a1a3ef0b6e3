use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct ThisTypeHasANameThatIsFarTooLong;

#[handlers]
impl ThisTypeHasANameThatIsFarTooLong {}

fn main() {}
