//! Accounts that survive a crash, with transfers that are safe to retry.
//!
//! `cargo run -p bank -- serve bank.db [ADDRESS]`, and then:
//!
//! ```sh
//! curl -X PUT 'localhost:3000/transfers/first?from=0&to=7&amount=100'
//! curl localhost:3000/accounts/7
//! ```
//!
//! Money comes in from account 0. A client that gets no answer, or 503, must send the same request again.
//! Ctrl-C stops it, and `cargo run -p bank -- export bank.db` then prints what is stored.

mod account;
mod transfer;

use account::Account;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use ek_core::Keyed;
use ek_core::prelude::*;
use ek_store::{Contents, WithStore};
use tokio::net::TcpListener;
use transfer::{Terms, Transfer, TransferRef};

use crate::account::AccountRef;

type Response = Result<String, (StatusCode, String)>;

fn unavailable(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

async fn balance(
    State(accounts): State<Keyed<u64, AccountRef>>,
    Path(number): Path<u64>,
) -> Response {
    Ok(accounts.at(number).balance().await.map_err(unavailable)?.to_string())
}

async fn transfer(
    State(transfers): State<Keyed<String, TransferRef>>,
    Path(id): Path<String>,
    Query(terms): Query<Terms>,
) -> Response {
    if terms.from == terms.to {
        return Err((StatusCode::BAD_REQUEST, "a transfer needs two accounts".into()));
    }
    let transfer = transfers.at(id);
    if !transfer.begin(terms).await.map_err(unavailable)? {
        return Err((StatusCode::CONFLICT, "that id has been used with other terms".into()));
    }
    let is_paid = transfer.pay().await.map_err(unavailable)?.map_err(unavailable)?;
    transfer.tidy().await.map_err(unavailable)?;
    if is_paid {
        Ok("paid".into())
    } else {
        Err((StatusCode::PAYMENT_REQUIRED, "there is not enough money".into()))
    }
}

async fn serve(file: &str, address: &str) -> Result<(), BoxError> {
    let engine = MainEngine::builder().with::<Transfer>().store(file).start_async().await?;
    let app = Router::new()
        .route("/accounts/{number}", get(balance).with_state(engine.get::<Account>()?))
        .route("/transfers/{id}", put(transfer).with_state(engine.get::<Transfer>()?));

    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let interrupted = async { tokio::signal::ctrl_c().await.expect("Ctrl-C can be caught") };
    axum::serve(listener, app).with_graceful_shutdown(interrupted).await?;
    Ok(engine.close_async().await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", file] => serve(file, "127.0.0.1:3000").await,
        ["serve", file, address] => serve(file, address).await,
        ["export", file] => Ok(Contents::open(file)?.export(std::io::stdout()).map(drop)?),
        _ => Err("usage: bank serve FILE [ADDRESS] | bank export FILE".into()),
    }
}
