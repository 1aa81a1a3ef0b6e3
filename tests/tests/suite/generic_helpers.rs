//! Functions that work with the `Ctx` of any plugin.

use ek_core::prelude::*;
use ek_core::{Addressable, AllOf, DependencyOf, Producer, PublishedBy};
use ek_tests::*;

#[service]
trait Sink {}

#[plugin(manual, provides = [Sink])]
#[derive(Default)]
struct Drain;

#[handlers]
impl Sink for Drain {}

fn survey<P, D, S, T>(ctx: &Ctx<P>, event: T) -> (String, usize)
where
    D: ?Sized + Addressable + DependencyOf<P>,
    S: ?Sized + Addressable + AllOf<P>,
    T: PublishedBy<P>,
{
    ctx.publish(event).send().unwrap();
    (ctx.dep::<D>().plugin_name().to_owned(), ctx.all::<S>().len())
}

#[plugin(manual, deps = [Drain, all(dyn Sink)], publishes = [u8])]
#[derive(Default)]
struct Source(Vec<u8>);

#[handlers]
impl Source {
    #[on_req]
    fn survey(&self, ctx: &Ctx<Self>) -> (String, usize) {
        survey::<_, Drain, dyn Sink, _>(ctx, 0)
    }

    #[on_req]
    fn produce(&self, ctx: &Ctx<Self>) {
        fn named(producer: Producer<Source>) -> Result<(), BoxError> {
            Ok(producer.publish(1).send()?)
        }
        let owned = String::from("ab");
        ctx.spawn(named);
        ctx.spawn(|producer| Ok(producer.publish(owned.into_bytes().len() as u8).send()?));
        ctx.spawn(Box::new(named) as Box<dyn FnOnce(_) -> _ + Send>);
    }

    #[on_event]
    fn heard(&mut self, number: &u8) {
        self.0.push(*number);
    }

    #[on_req]
    fn numbers(&mut self) -> Vec<u8> {
        self.0.sort();
        self.0.clone()
    }
}

#[test]
fn a_helper_names_the_bounds_of_dep_all_and_publish() {
    let engine = quiet().with::<Source>().with::<Drain>().start().unwrap();
    let source = engine.get::<Source>().unwrap();
    assert_eq!(source.survey().wait(), Ok(("drain".to_owned(), 1)));
    assert_eq!(source.numbers().wait(), Ok(vec![0]));
}

#[test]
fn spawn_takes_functions_boxes_and_closures_without_annotations() {
    let engine = quiet().with::<Source>().with::<Drain>().start().unwrap();
    let source = engine.get::<Source>().unwrap();
    source.produce().wait().unwrap();
    eventually(|| source.numbers().wait().unwrap() == [1, 1, 2]);
}
