use std::time::Duration;

use ek_core::prelude::*;
use ek_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};

#[plugin(manual)]
struct Socket(TcpListener);

#[handlers]
impl Socket {
    #[new]
    async fn new() -> std::io::Result<Self> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        TcpListener::bind("127.0.0.1:0").await.map(Self)
    }

    #[on_req]
    async fn round_trip(&mut self, byte: u8) -> std::io::Result<u8> {
        let (mut client, (mut server, _)) =
            tokio::try_join!(TcpStream::connect(self.0.local_addr()?), self.0.accept())?;
        client.write_u8(byte).await?;
        server.read_u8().await
    }

    #[on_req]
    async fn runtime(&self) -> String {
        tokio::spawn(async { std::thread::current().name().unwrap().to_owned() }).await.unwrap()
    }
}

#[test]
fn timers_and_sockets_work_on_a_runtime_that_the_engine_starts() {
    for builder in [quiet(), quiet().shared_with("socket", "group")] {
        let engine = builder.with::<Socket>().start().unwrap();
        let socket = engine.get::<Socket>().unwrap();
        assert_eq!(socket.round_trip(7).wait().unwrap().unwrap(), 7);
        assert_eq!(socket.runtime().wait().unwrap(), "ek-tokio");
    }
}

#[test]
fn plugins_use_the_applications_runtime_when_there_is_one() {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("theirs")
        .enable_all()
        .build()
        .unwrap();
    let engines = [
        runtime.block_on(quiet().with::<Socket>().start_async()),
        quiet().with::<Socket>().tokio(Handle::clone(runtime.handle())).start(),
    ];
    for engine in engines.map(Result::unwrap) {
        assert_eq!(engine.get::<Socket>().unwrap().runtime().wait().unwrap(), "theirs");
    }
}

/// Each step can finish only if the runtime's one thread is free to open a gate meanwhile.
#[tokio::test]
async fn an_application_starts_asks_and_closes_without_blocking_its_runtime() {
    async fn beside<T>(step: impl Future<Output = T>, gate: &Gate) -> T {
        tokio::join!(biased; step, async { gate.open() }).0
    }
    let [starting, asking, settling, stopping] = [(); 4].map(|()| Gate::default());
    let hook = |gate: &Gate| {
        let gate = gate.clone();
        move |_: &Ctx<Puppet>| {
            gate.pass();
            Ok(())
        }
    };
    let job = |gate: &Gate| -> Job {
        let gate = gate.clone();
        Box::new(move |_| gate.pass())
    };
    let builder = quiet()
        .with::<Socket>()
        .plugin(Puppet::default().starting(hook(&starting)).stopping(hook(&stopping)));
    let engine = beside(builder.start_async(), &starting).await.unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    beside(puppet.run(job(&asking)), &asking).await.unwrap();
    puppet.go(job(&settling)).await.unwrap();
    beside(engine.settle_async(), &settling).await.unwrap();
    assert_eq!(
        tokio::spawn(engine.get::<Socket>().unwrap().round_trip(1))
            .await
            .unwrap()
            .unwrap()
            .unwrap(),
        1
    );
    beside(engine.close_async(), &stopping).await.unwrap();
    assert_eq!(engine.stats()["puppet"].failed, 0);
}
