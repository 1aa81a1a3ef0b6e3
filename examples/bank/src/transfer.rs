//! One transfer, under the id that its client has chosen.
//!
//! Each step is a request, so it is on disk before the next begins, and each can be repeated. Wherever a crash
//! falls, the client's retry finishes the transfer, and the money moves once.

use ek_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::account::Account;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub from: u64,
    pub to: u64,
    pub amount: u32,
}

#[plugin(keyed = String, idle = "10s", persist, deps = [Account])]
#[derive(Default, Serialize, Deserialize)]
pub struct Transfer {
    terms: Option<Terms>,
    /// `None` until it has ended.
    is_paid: Option<bool>,
}

#[handlers]
impl Transfer {
    /// Fixes the terms. Returns `false` if this id already has others.
    #[on_req]
    fn begin(&mut self, terms: Terms) -> bool {
        *self.terms.get_or_insert(terms) == terms
    }

    /// Moves the money, unless that has been done. Returns whether there was enough.
    #[on_req]
    async fn pay(&mut self, ctx: &Ctx<Self>) -> Result<bool, BoxError> {
        if let Some(is_paid) = self.is_paid {
            return Ok(is_paid);
        }
        let Terms { from, to, amount } = self.terms.ok_or("it has not begun")?;
        let (accounts, amount) = (ctx.dep::<Account>(), i64::from(amount));
        let is_paid = accounts.at(from).book(ctx.key(), -amount).await?
            && accounts.at(to).book(ctx.key(), amount).await?;
        Ok(*self.is_paid.insert(is_paid))
    }

    /// Lets the accounts forget it. This must follow the answer to `pay`, which shows that its end is on disk.
    #[on_notice]
    async fn tidy(&self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        for account in self.terms.iter().flat_map(|terms| [terms.from, terms.to]) {
            ctx.dep::<Account>().at(account).forget(ctx.key()).await?;
        }
        Ok(())
    }
}
