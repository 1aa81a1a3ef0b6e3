//! One token goes round a ring.

use super::actor::{Actor, Post, Script};
use super::reports::Expected;
use crate::programs::ring;
use crate::work::Token;

const SIZE: usize = 100;

fn expected(hops: u64) -> Expected {
    Expected { reports: 1, sum: Token::expected_trail(hops, SIZE) }
}

pub fn ours(hops: u64) -> f64 {
    ring::default::run(SIZE, hops) * hops as f64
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
