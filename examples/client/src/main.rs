//! A client with 32 requests in flight, which retries with back-off and loses nothing when it is stopped.
//!
//! `cargo run -p client` sends numbered records to a server of its own on loopback, which turns away one
//! request in four. After SIGTERM or Ctrl-C, it says what was made, delivered and stored.

mod server;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ek_core::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use server::Server;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Makes records as fast as the client takes them.
#[plugin(deps = [Client])]
#[derive(Default)]
struct Source;

#[handlers]
impl Source {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.spawn(|producer| {
            let (client, mut made) = (producer.dep::<Client>(), 0);
            while !producer.is_stopped() {
                client.deliver(made).send()?;
                made += 1;
            }
            println!("made: {made}");
            Ok(())
        });
    }
}

/// With 32 tasks under way it takes no more mail, so a slow server slows the source.
#[plugin(manual, tasks = 32)]
struct Client {
    server: SocketAddr,
    delivered: u64,
    retries: u64,
}

#[handlers]
impl Client {
    #[on_notice]
    fn deliver(&mut self, ctx: &Ctx<Self>, record: u64) {
        ctx.task(post_until_stored(ctx.clone(), self.server, record), |client, _, retries| {
            client.delivered += 1;
            client.retries += retries;
            if client.delivered.is_multiple_of(1_000) {
                println!("so far: {}", client.delivered);
            }
            Ok(())
        });
    }

    /// It runs after the last task.
    #[on_stop]
    fn stop(&mut self) {
        println!("delivered: {}\nretries: {}", self.delivered, self.retries);
    }
}

/// Returns how many retries it took. If the server stays down, the deadline of the close ends it.
async fn post_until_stored(ctx: Ctx<Client>, server: SocketAddr, record: u64) -> u64 {
    let (mut retries, mut pause) = (0, FIRST_PAUSE);
    while post(server, record).await.is_err() {
        ctx.sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        retries += 1;
    }
    retries
}

async fn post(server: SocketAddr, record: u64) -> io::Result<()> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_u64(record).await?;
    match stream.read_u8().await? {
        server::STORED => Ok(()),
        _ => Err(io::Error::other("the server is busy")),
    }
}

fn main() -> Result<(), BoxError> {
    let server = Server::start()?;
    let client = Client { server: server.address, delivered: 0, retries: 0 };
    MainEngine::builder().plugin(client).with::<Source>().run()?;
    println!("stored: {}\nmost at once: {}", server.stored(), server.most_at_once());
    Ok(())
}
