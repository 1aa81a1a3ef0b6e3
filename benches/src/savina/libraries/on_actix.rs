use actix::{Addr, Context, Handler, Message, System};

use super::{Actor, Host, Library};

pub struct Actix;

struct Mail<M>(M);

impl<M> Message for Mail<M> {
    type Result = ();
}

impl<A: Actor> actix::Actor for Host<Actix, A> {
    type Context = Context<Self>;
}

impl<A: Actor> Handler<Mail<A::Message>> for Host<Actix, A> {
    type Result = ();

    fn handle(&mut self, Mail(message): Mail<A::Message>, _: &mut Context<Self>) {
        self.deliver(message);
    }
}

impl Library for Actix {
    type Address<A: Actor> = Addr<Host<Self, A>>;
    const NAME: &str = "actix";
    const CAN_STEAL_WORK: bool = false;

    fn on_one_thread<T>(future: impl Future<Output = T>) -> T {
        System::new().block_on(future)
    }

    async fn spawn<A: Actor>(host: Host<Self, A>) -> Self::Address<A> {
        actix::Actor::create(|context: &mut Context<_>| {
            // To actix, 0 means no bound.
            context.set_mailbox_capacity(0);
            host
        })
    }

    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message) {
        to.do_send(Mail(message));
    }
}
