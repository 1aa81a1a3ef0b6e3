//! One token goes round a ring.

use std::time::Instant;

use ek_core::prelude::*;
use tokio::sync::mpsc;

use super::{in_both_placements, on_tokio};
use crate::engines::{self, LONG, start_with_many};
use crate::work::{MAILBOX, Token, each};

pub const SIZE: usize = 50;

macro_rules! program {
    ([$($keys:tt)*] [$($async:tt)?] [$($send:tt)*]) => {
        #[plugin($($keys)*)]
        struct Node {
            place: usize,
            next: Option<NodeRef>,
            done: std::sync::mpsc::Sender<u64>,
        }

        #[handlers]
        impl Node {
            #[on_req]
            fn link(&mut self, next: NodeRef) {
                self.next = Some(next);
            }

            #[on_notice]
            $($async)? fn pass(&mut self, mut token: Token) -> Result<(), BoxError> {
                token.visit(self.place);
                if token.is_spent() {
                    self.done.send(token.trail)?;
                } else {
                    self.next.as_ref().ok_or("not linked")?.pass(token)$($send)*?;
                }
                Ok(())
            }
        }

        pub fn run(size: usize, hops: u64) -> f64 {
            let (done, finished) = std::sync::mpsc::channel();
            let node = |place| Node { place, next: None, done: done.clone() };
            let (engine, nodes) = start_with_many(engines::builder(), size, node);
            for (place, node) in nodes.iter().enumerate() {
                node.link(nodes[(place + 1) % size].clone()).wait().unwrap();
            }
            let begun = Instant::now();
            nodes[0].pass(Token::new(hops)).send().unwrap();
            let trail = finished.recv_timeout(LONG).unwrap();
            let time = each(begun, hops);
            assert_eq!(trail, Token::expected_trail(hops, size));
            engine.close().unwrap();
            time
        }
    };
}
in_both_placements!(program);

pub fn by_hand(hops: u64) -> f64 {
    on_tokio(async move {
        let (done, mut finished) = mpsc::channel(1);
        let (nodes, mailboxes): (Vec<_>, Vec<_>) =
            (0..SIZE).map(|_| mpsc::channel::<Token>(MAILBOX)).unzip();
        for (place, mut mailbox) in mailboxes.into_iter().enumerate() {
            let next = nodes[(place + 1) % SIZE].clone();
            let done = done.clone();
            tokio::spawn(async move {
                while let Some(mut token) = mailbox.recv().await {
                    token.visit(place);
                    if token.is_spent() {
                        done.send(token.trail).await.unwrap();
                    } else {
                        next.send(token).await.unwrap();
                    }
                }
            });
        }
        let begun = Instant::now();
        nodes[0].send(Token::new(hops)).await.unwrap();
        let trail = finished.recv().await.unwrap();
        let time = each(begun, hops);
        assert_eq!(trail, Token::expected_trail(hops, SIZE));
        time
    })
}
