//! The programs, on libraries that spawn each actor.

use std::time::Instant;

use kameo::error::Infallible;
use kameo::prelude::{Context, Spawn, mailbox};
use ractor::ActorProcessingErr;
use tokio::runtime::Builder;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{Program, fibonacci, tree_of};
use crate::savina::compute;
use crate::work::{Layout, each, sum_below};

pub trait Spawner: Sized + Send + 'static {
    type Address: Clone + Send + Sync;

    const NAME: &str;

    fn spawn(node: Node<Self>) -> Self::Address;

    fn send(to: &Self::Address, message: Message);
}

pub enum Message {
    Begin(Program, u64),
    Found(u64),
}

pub struct Node<S: Spawner> {
    parent: Parent<S>,
    first_result: Option<u64>,
}

enum Parent<S: Spawner> {
    Harness(UnboundedSender<u64>),
    Node(S::Address),
}

impl<S: Spawner> Node<S> {
    fn begin(parent: Parent<S>, program: Program, number: u64) -> S::Address {
        let address = S::spawn(Self { parent, first_result: None });
        S::send(&address, Message::Begin(program, number));
        address
    }

    /// Returns whether it is to stop.
    fn handle(&mut self, message: Message, own: &S::Address) -> bool {
        let (result, stops) = match message {
            Message::Begin(Program::Creation, number) => (number, false),
            Message::Begin(Program::ForkJoin, number) => {
                compute();
                (number, true)
            }
            Message::Begin(Program::Fibonacci, ..=2) => (1, true),
            Message::Begin(Program::Fibonacci, index) => {
                Self::begin(Parent::Node(own.clone()), Program::Fibonacci, index - 1);
                Self::begin(Parent::Node(own.clone()), Program::Fibonacci, index - 2);
                return false;
            }
            Message::Found(result) => match self.first_result.replace(result) {
                Some(first) => (first + result, true),
                None => return false,
            },
        };
        match &self.parent {
            Parent::Harness(reporter) => reporter.send(result).unwrap(),
            Parent::Node(parent) => S::send(parent, Message::Found(result)),
        }
        stops
    }
}

pub fn run<S: Spawner>(layout: Layout, program: Program, count: u64) -> f64 {
    let mut builder = if layout == Layout::OneThread {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    builder.worker_threads(2).enable_time().build().unwrap().block_on(async {
        let (reporter, mut reports) = unbounded_channel();
        let begin = |number| Node::<S>::begin(Parent::Harness(reporter.clone()), program, number);
        let begun = Instant::now();
        if let Program::Fibonacci = program {
            let (index, actors) = tree_of(count);
            begin(index);
            assert_eq!(reports.recv().await, Some(fibonacci(index)));
            return each(begun, actors);
        }
        let (mut staying, mut sum) = (Vec::new(), 0);
        for number in 0..count {
            staying.extend(Some(begin(number)).filter(|_| matches!(program, Program::Creation)));
            // The actors run while they are still in the cache.
            tokio::task::coop::consume_budget().await;
        }
        for _ in 0..count {
            sum += reports.recv().await.unwrap();
        }
        assert_eq!(sum, sum_below(count));
        each(begun, count)
    })
}

pub struct Kameo;

impl kameo::Actor for Node<Kameo> {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(node: Self, _: kameo::actor::ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(node)
    }
}

impl kameo::message::Message<Message> for Node<Kameo> {
    type Reply = ();

    async fn handle(&mut self, message: Message, context: &mut Context<Self, ()>) {
        if Node::handle(self, message, context.actor_ref()) {
            context.stop();
        }
    }
}

impl Spawner for Kameo {
    type Address = kameo::actor::ActorRef<Node<Self>>;

    const NAME: &str = "kameo";

    fn spawn(node: Node<Self>) -> Self::Address {
        Node::spawn_with_mailbox(node, mailbox::unbounded())
    }

    fn send(to: &Self::Address, message: Message) {
        assert!(to.tell(message).try_send().is_ok());
    }
}

pub struct Ractor;

impl ractor::Actor for Ractor {
    type Msg = Message;
    type State = Node<Self>;
    type Arguments = Node<Self>;

    async fn pre_start(
        &self,
        _: ractor::ActorRef<Message>,
        node: Node<Self>,
    ) -> Result<Node<Self>, ActorProcessingErr> {
        Ok(node)
    }

    async fn handle(
        &self,
        own: ractor::ActorRef<Message>,
        message: Message,
        node: &mut Node<Self>,
    ) -> Result<(), ActorProcessingErr> {
        if node.handle(message, &own) {
            own.stop(None);
        }
        Ok(())
    }
}

impl Spawner for Ractor {
    type Address = ractor::ActorRef<Message>;

    const NAME: &str = "ractor";

    fn spawn(node: Node<Self>) -> Self::Address {
        ractor::ActorRuntime::spawn_instant(None, Self, node).unwrap().0
    }

    fn send(to: &Self::Address, message: Message) {
        assert!(to.cast(message).is_ok());
    }
}
