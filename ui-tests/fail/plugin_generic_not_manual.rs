use ek_core::prelude::*;

#[plugin]
struct Risk<T>(T);

#[handlers]
impl<T> Risk<T> {}

fn main() {}
