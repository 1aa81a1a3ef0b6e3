use kameo::error::Infallible;
use kameo::prelude::{ActorRef, Context, Message, Spawn, mailbox};

use super::{Actor, Host, Library};

pub struct Kameo;

impl<A: Actor> kameo::Actor for Host<Kameo, A> {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(host: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(host)
    }
}

impl<A: Actor> Message<A::Message> for Host<Kameo, A> {
    type Reply = ();

    async fn handle(&mut self, message: A::Message, _: &mut Context<Self, ()>) {
        self.deliver(message);
    }
}

impl Library for Kameo {
    type Address<A: Actor> = ActorRef<Host<Self, A>>;
    const NAME: &str = "kameo";

    async fn spawn<A: Actor>(host: Host<Self, A>) -> Self::Address<A> {
        let address = Host::spawn_with_mailbox(host, mailbox::unbounded());
        address.wait_for_startup().await;
        address
    }

    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message) {
        assert!(to.tell(message).try_send().is_ok());
    }
}
