use futures::FutureExt;
use xtra::{Address, Context, Handler, Mailbox};

use super::{Actor, Host, Library};

pub struct Xtra;

impl<A: Actor> xtra::Actor for Host<Xtra, A> {
    type Stop = ();

    async fn stopped(self) {}
}

impl<A: Actor> Handler<A::Message> for Host<Xtra, A> {
    type Return = ();

    async fn handle(&mut self, message: A::Message, _: &mut Context<Self>) {
        self.deliver(message);
    }
}

impl Library for Xtra {
    type Address<A: Actor> = Address<Host<Self, A>>;
    const NAME: &str = "xtra";

    async fn spawn<A: Actor>(host: Host<Self, A>) -> Self::Address<A> {
        xtra::spawn_tokio(host, Mailbox::unbounded())
    }

    /// xtra's only send is a future. With no bound on the mailbox, it is ready at once.
    fn send<A: Actor>(to: &Self::Address<A>, message: A::Message) {
        assert!(matches!(to.send(message).detach().now_or_never(), Some(Ok(_))));
    }
}
