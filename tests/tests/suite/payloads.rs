//! Payloads are stored in place or boxed, by size and alignment.

use std::sync::Arc;

use ek_core::prelude::*;
use ek_tests::*;

#[plugin(manual)]
struct Mirror<T>(std::marker::PhantomData<T>);

#[handlers]
impl<T: Send + 'static> Mirror<T> {
    #[on_req]
    fn back(&self, value: T) -> T {
        value
    }
}

fn there_and_back<T: Clone + PartialEq + std::fmt::Debug + Send + 'static>(value: T) {
    let engine = quiet().plugin(Mirror::<T>(std::marker::PhantomData)).start().unwrap();
    let mirror = engine.get::<Mirror<T>>().unwrap();
    assert_eq!(mirror.back(value.clone()).wait(), Ok(value.clone()));
    drop(mirror.back(value));
}

#[test]
fn every_shape_arrives_whole_and_is_dropped_once() {
    #[derive(Clone, Debug, PartialEq)]
    #[repr(align(64))]
    struct Aligned<T>(T);

    let token = Arc::new(7);
    there_and_back(());
    there_and_back(Aligned(()));
    there_and_back((1u8, u128::MAX));
    there_and_back(token.clone());
    there_and_back(([1usize; 4], token.clone()));
    there_and_back(([1usize; 5], token.clone()));
    there_and_back(Aligned(token.clone()));
    assert_eq!(Arc::strong_count(&token), 1);
}
