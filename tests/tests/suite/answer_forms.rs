//! A provider returns its answer or takes a `Reply`, whichever the contract does.

use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_tests::*;

mod contracts {
    use super::*;

    #[service]
    pub trait Store {
        #[cfg(any())]
        #[on_req]
        fn absent(&mut self) -> Missing;

        #[on_req]
        fn get(&mut self, key: u8, offset: u8) -> u8;

        #[on_req]
        fn count(&mut self, text: String, reply: Reply<usize>);

        #[on_notice]
        fn adopt(&mut self, reply: Reply<u8>);

        #[on_req(inline)]
        fn returned(&mut self) -> ThreadId;

        #[on_req(inline)]
        fn replied(&mut self, reply: Reply<ThreadId>);

        #[on_req]
        async fn count_twice(&mut self, ctx: &Ctx<Self>, text: String, reply: Reply<usize>) {
            self.count(ctx, text.repeat(2), reply).await;
        }

        #[on_req]
        async fn first(&mut self, ctx: &Ctx<Self>) -> u8 {
            self.get(ctx, 1, 0).await
        }
    }
}

use contracts::{Store as Renamed, StoreRef};

/// Writes every request in the form that the contract does not.
#[plugin(manual, provides = [Renamed])]
#[derive(Default)]
struct Contrary<T: Send + 'static>(Vec<(u8, Reply<u8>)>, Option<T>);

#[handlers]
impl<T: Send + 'static> Contrary<T> {
    #[on_req]
    fn release(&mut self) -> usize {
        self.0.drain(..).map(|(value, reply)| reply.send(value)).count()
    }

    #[on_req]
    fn pass_on(&mut self, to: StoreRef, reply: Reply<u8>) -> Result<(), SendError> {
        to.adopt(reply).send()
    }
}

#[handlers]
impl<T: Send + 'static> Renamed for Contrary<T> {
    fn get(&mut self, key: u8, offset: u8, reply: Reply<u8>) -> Result<(), BoxError> {
        self.0.push((key.checked_add(offset).ok_or("too large")?, reply));
        Ok(())
    }

    async fn count(&self, ctx: &Ctx<Self>, text: String) -> usize {
        if text.is_empty() {
            return ctx.name().len();
        }
        text.len()
    }

    fn adopt(&mut self, reply: Reply<u8>) {
        reply.send(7);
    }

    fn returned(&mut self, reply: Reply<ThreadId>) {
        reply.send(thread::current().id());
    }

    fn replied(&mut self) -> ThreadId {
        thread::current().id()
    }
}

fn start() -> (MainEngine, ContraryRef<()>, StoreRef) {
    let engine = quiet().with::<Contrary<()>>().start().unwrap();
    let contrary = engine.get::<Contrary<()>>().unwrap();
    (engine, contrary.clone(), contrary.into())
}

#[test]
fn a_provider_answers_later_where_the_contract_returns() {
    let (_engine, contrary, store) = start();
    let waiting = begun(store.get(3, 4));
    assert_eq!(contrary.release().wait(), Ok(1));
    assert_eq!(futures::executor::block_on(waiting), Ok(7));
    assert!(store.get(255, 1).wait().unwrap_err().to_string().contains("too large"));
}

#[test]
fn a_provider_returns_where_the_contract_takes_a_reply() {
    let (engine, _, store) = start();
    assert_eq!(store.count("abc".into()).wait(), Ok(3));
    assert_eq!(store.count(String::new()).wait(), Ok("contrary".len()));
    assert_eq!(engine.ask::<usize>("contrary.count", "ab".to_owned()).wait(), Ok(2));
    assert_eq!(store.count_twice("abc".into()).wait(), Ok(6));
}

#[test]
fn a_reply_is_a_plain_argument_of_a_notice() {
    let (_engine, contrary, store) = start();
    assert_eq!(contrary.pass_on(store).wait(), Ok(7));
}

#[test]
fn inline_requests_run_in_place_in_either_form() {
    let (_engine, _, store) = start();
    eventually(|| store.returned().wait().unwrap() == thread::current().id());
    eventually(|| store.replied().wait().unwrap() == thread::current().id());
}

#[test]
fn a_direct_call_of_a_method_that_answers_later_fails_and_says_why() {
    let (_engine, _, store) = start();
    let error = store.first().wait().unwrap_err();
    assert!(error.to_string().contains("answers `get` through a `Reply`"), "{error}");
    assert_eq!(store.count("a".into()).wait(), Ok(1));
}

#[test]
fn an_impl_that_spells_everything_out_needs_no_attribute() {
    #[service]
    trait Gauge {
        #[on_req]
        fn read(&mut self) -> u8;
    }

    #[plugin(manual, provides = [Gauge])]
    #[derive(Default)]
    struct Spelt;

    impl Gauge for Spelt {
        async fn read(&mut self, _: &Ctx<Self>) -> u8 {
            5
        }
    }

    let engine = quiet().with::<Spelt>().start().unwrap();
    assert_eq!(engine.get::<dyn Gauge>().unwrap().read().wait(), Ok(5));
}

#[cfg(feature = "testing")]
#[test]
fn a_fake_of_such_a_provider_answers_as_the_contract_says() {
    use ek_core::testing::Fake;

    let fake = Fake::<Contrary<()>>::new()
        .on(StoreRef::get, |(key, offset)| key * offset)
        .on(StoreRef::count, |_| 9)
        .on(StoreRef::returned, |()| thread::current().id());
    let test = quiet().fake(fake).test_plugin(Puppet::default());
    let store = test.engine().get::<dyn Renamed>().unwrap();
    assert_eq!(store.get(2, 3).wait(), Ok(6));
    assert_eq!(store.count(String::new()).wait(), Ok(9));
    assert!(store.returned().wait().is_ok());
}
