//! stakker has one queue on one thread and no atomics, so it shows the limit. Its addresses are not
//! `Send`, which is why it is not a `Library`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use stakker::{ActorOwn, Cx, Stakker, actor_new, call, ret_nop};

use super::{Actor, Post, Script};
use crate::work::nanoseconds_since;

struct Host<A: Actor> {
    actor: A,
    directory: Rc<Directory<A>>,
}

impl<A: Actor> Host<A> {
    fn init(_: &mut Cx<'_, Self>, host: Self) -> Option<Self> {
        Some(host)
    }

    fn deliver(&mut self, _: &mut Cx<'_, Self>, message: A::Message) {
        self.actor.handle(message, &*self.directory);
    }
}

struct Directory<A: Actor> {
    addresses: Vec<stakker::Actor<Host<A>>>,
    reports: RefCell<Vec<u64>>,
}

impl<A: Actor> Post<A::Message> for Directory<A> {
    fn send(&self, to: usize, message: A::Message) {
        let address = &self.addresses[to];
        call!([address], deliver(message));
    }

    fn report(&self, result: u64) {
        self.reports.borrow_mut().push(result);
    }
}

pub fn run<A: Actor>(script: Script<A>) -> f64 {
    let mut stakker = Stakker::new(Instant::now());
    let owners: Vec<ActorOwn<Host<A>>> =
        script.actors.iter().map(|_| actor_new!(stakker, Host<A>, ret_nop!())).collect();
    let addresses = owners.iter().map(|owner| stakker::Actor::clone(owner)).collect();
    let directory = Rc::new(Directory { addresses, reports: RefCell::default() });
    for (owner, actor) in owners.iter().zip(script.actors) {
        let host = Host { actor, directory: directory.clone() };
        call!([owner], <Host<A>>::init(host));
    }
    stakker.run(Instant::now(), false);

    let begun = Instant::now();
    for (to, message) in script.opening {
        directory.send(to, message);
    }
    stakker.run(begun, false);
    let time = nanoseconds_since(begun);

    let reports = directory.reports.take();
    assert_eq!(reports.len(), script.expected.reports, "stakker did not finish");
    assert_eq!(reports.iter().sum::<u64>(), script.expected.sum, "stakker's result is wrong");
    // An actor's state is dropped in the first run after its owner has gone.
    drop(owners);
    stakker.run(Instant::now(), false);
    time
}
