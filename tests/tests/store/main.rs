//! Persistent plugins, and ek-store.

mod crashes;
mod failures;
mod formats;
mod saving;

use std::path::{Path, PathBuf};

use ek_core::prelude::*;
use ek_core::{EngineBuilder, Keyed};
use ek_store::{Contents, WithStore};
use ek_tests::*;
use serde::{Deserialize, Serialize};

#[plugin(keyed = u64, persist)]
#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: u64,
    memo: String,
    #[serde(skip)]
    waiting: Option<Reply<u64>>,
}

#[handlers]
impl Account {
    #[on_req]
    fn deposit(&mut self, amount: u64) -> u64 {
        self.balance += amount;
        self.balance
    }

    #[on_req]
    fn deposit_by_reply(&mut self, amount: u64, reply: Reply<u64>) {
        reply.send(self.deposit(amount));
    }

    #[on_req]
    fn deposit_by_task(&mut self, ctx: &Ctx<Self>, amount: u64, reply: Reply<u64>) {
        ctx.task(async {}, move |account, _, ()| {
            reply.send(account.deposit(amount));
            Ok(())
        });
    }

    #[on_notice]
    fn credit(&mut self, amount: u64) {
        self.balance += amount;
    }

    #[on_req]
    fn balance(&self) -> u64 {
        self.balance
    }

    #[on_req]
    fn remember(&mut self, memo: String) {
        self.memo = memo;
    }

    #[on_req]
    fn fail_halfway(&mut self, reply: Reply<u64>) {
        reply.send(self.deposit(1_000_000));
        panic!("halfway");
    }

    #[on_req]
    fn close_halfway(&mut self, ctx: &Ctx<Self>) {
        ctx.erase();
        panic!("halfway");
    }

    #[on_req]
    fn credit_later(&mut self, ctx: &Ctx<Self>, amount: u64) {
        let credit = move |account: &mut Self, _: &Ctx<Self>| {
            account.credit(amount);
            Ok(())
        };
        ctx.after(10 * BRIEFLY, credit).unwrap();
    }

    #[on_req(concurrent = 2)]
    async fn balance_by_reply(&self, reply: Reply<u64>) {
        reply.send(self.balance);
    }

    #[on_req]
    fn deposit_at_stop(&mut self, ctx: &Ctx<Self>, retires: bool, reply: Reply<u64>) {
        self.waiting = Some(reply);
        if retires {
            ctx.retire();
        }
    }

    #[on_stop]
    fn stop(&mut self) {
        if let Some(reply) = self.waiting.take() {
            reply.send(self.deposit(1));
        }
    }

    #[on_req]
    fn leave(&mut self, ctx: &Ctx<Self>) -> Ctx<Self> {
        ctx.retire();
        ctx.clone()
    }

    #[on_req]
    fn close(&mut self, ctx: &Ctx<Self>) {
        ctx.erase();
    }
}

type Accounts = Keyed<u64, AccountRef>;

fn bank(builder: EngineBuilder) -> (MainEngine, Accounts) {
    let engine = builder.with::<Account>().start().unwrap();
    let accounts = engine.get::<Account>().unwrap();
    (engine, accounts)
}

/// The path of a store that has yet to be made, and its directory.
fn new_path() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("test.db");
    (directory, path)
}

fn export(path: &Path) -> String {
    let mut lines = Vec::new();
    Contents::open(path).unwrap().export(&mut lines).unwrap();
    String::from_utf8(lines).unwrap()
}
