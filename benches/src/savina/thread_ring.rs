//! One token goes round a ring.

use ek_core::prelude::*;

use super::actor::{Actor, Post, Script};
use super::reports::{Expected, Reporter};
use crate::engines::{self, start_with_many};
use crate::work::Token;

const SIZE: usize = 100;

fn expected(hops: u64) -> Expected {
    Expected { reports: 1, sum: Token::expected_trail(hops, SIZE) }
}

#[plugin(manual)]
struct Node {
    place: usize,
    next: Option<NodeRef>,
    reporter: Reporter,
}

#[handlers]
impl Node {
    #[on_req]
    fn link(&mut self, next: NodeRef) {
        self.next = Some(next);
    }

    #[on_notice]
    fn pass(&mut self, mut token: Token) -> Result<(), BoxError> {
        token.visit(self.place);
        if token.is_spent() {
            self.reporter.send(token.trail)?;
        } else {
            self.next.as_ref().ok_or("not linked")?.pass(token).send()?;
        }
        Ok(())
    }
}

pub fn ours(hops: u64) -> f64 {
    let (reporter, reports) = std::sync::mpsc::channel();
    let node = |place| Node { place, next: None, reporter: reporter.clone() };
    let (engine, nodes) = start_with_many(engines::builder(), SIZE, node);
    for (place, node) in nodes.iter().enumerate() {
        node.link(nodes[(place + 1) % SIZE].clone()).wait().unwrap();
    }
    expected(hops).time(engine, reports, || nodes[0].pass(Token::new(hops)).send().unwrap())
}

pub struct Role {
    place: usize,
    next: usize,
}

impl Actor for Role {
    type Message = Token;

    fn handle(&mut self, mut token: Token, post: &impl Post<Token>) {
        token.visit(self.place);
        if token.is_spent() {
            post.report(token.trail);
        } else {
            post.send(self.next, token);
        }
    }
}

pub fn script(hops: u64) -> Script<Role> {
    Script {
        actors: (0..SIZE).map(|place| Role { place, next: (place + 1) % SIZE }).collect(),
        opening: vec![(0, Token::new(hops))],
        expected: expected(hops),
    }
}
