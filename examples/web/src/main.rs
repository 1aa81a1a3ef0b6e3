//! A counter service. Each name belongs to one instance of a pool, so its count needs no lock.
//!
//! `cargo run -p web [-- ADDRESS]`, then `curl -X POST localhost:3000/hits/home`. Ctrl-C stops it.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use ek_core::prelude::*;
use tokio::net::TcpListener;

#[plugin(pool = per_core)]
#[derive(Default)]
struct Hits(HashMap<String, u64>);

#[handlers]
impl Hits {
    #[on_req]
    fn hit(&mut self, name: String) -> u64 {
        let count = self.0.entry(name).or_default();
        *count += 1;
        *count
    }

    #[on_req]
    fn count(&self, name: String) -> Option<u64> {
        self.0.get(&name).copied()
    }
}

type Response = Result<String, (StatusCode, String)>;

fn unavailable(error: AskError) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

async fn hit(State(hits): State<HitsRef>, Path(name): Path<String>) -> Response {
    Ok(hits.hit(name.clone()).key(name).await.map_err(unavailable)?.to_string())
}

async fn count(State(hits): State<HitsRef>, Path(name): Path<String>) -> Response {
    let count = hits.count(name.clone()).key(name).await.map_err(unavailable)?;
    count.map(|count| count.to_string()).ok_or((StatusCode::NOT_FOUND, "never hit".into()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let engine = MainEngine::builder().discover().start_async().await?;
    let app =
        Router::new().route("/hits/{name}", get(count).post(hit)).with_state(engine.get::<Hits>()?);

    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async {
            tokio::signal::ctrl_c().await.expect("Ctrl-C can be caught")
        })
        .await?;

    engine.close_async().await?;
    println!("{} requests handled", engine.stats()["hits"].handled);
    Ok(())
}
