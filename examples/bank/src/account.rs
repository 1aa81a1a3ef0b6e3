//! One account.

use std::collections::BTreeMap;

use ek_core::prelude::*;
use serde::{Deserialize, Serialize};

/// The account that money comes into the bank from. It alone may be overdrawn.
const OUTSIDE: u64 = 0;

#[plugin(keyed = u64, idle = "10m", persist)]
#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    balance: i64,
    /// The answer to each transfer that may yet ask again.
    answers: BTreeMap<String, bool>,
}

#[handlers]
impl Account {
    /// Adds to the balance, unless that would overdraw it. Asking again changes nothing.
    #[on_req]
    fn book(&mut self, ctx: &Ctx<Self>, transfer: String, amount: i64) -> bool {
        *self.answers.entry(transfer).or_insert_with(|| {
            let is_covered = self.balance + amount >= 0 || ctx.key() == OUTSIDE;
            if is_covered {
                self.balance += amount;
            }
            is_covered
        })
    }

    /// For a transfer whose end is on disk.
    #[on_notice]
    fn forget(&mut self, transfer: String) {
        self.answers.remove(&transfer);
    }

    #[on_req]
    fn balance(&self) -> i64 {
        self.balance
    }
}
