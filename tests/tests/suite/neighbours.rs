//! Plugins that share a thread neither strand nor starve each other.

use std::sync::Arc;
use std::task::Poll;

use ek_core::prelude::*;
use ek_tests::*;

/// Lets the plugins that are waiting for this thread run.
async fn yield_once() {
    let mut has_yielded = false;
    let poll = |cx: &mut std::task::Context<'_>| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    };
    std::future::poll_fn(poll).await;
}

#[test]
fn a_plugin_that_is_woken_as_its_neighbour_goes_idle_runs() {
    #[plugin(manual, name = "importer")]
    struct Importer;

    #[handlers]
    impl Importer {
        #[on_req]
        async fn import(&mut self, ctx: &Ctx<Self>) -> u64 {
            let relay = ctx.relay::<Ping>().unwrap();
            relay.publish(Ping(1)).await.unwrap();
            relay.finish().await
        }
    }

    #[plugin(manual, name = "reader")]
    struct Reader;

    #[handlers]
    impl Reader {
        #[on_event]
        async fn ping(&mut self, _: &Ping) {
            yield_once().await;
        }
    }

    let grouped = quiet().shared_with("importer", "group").shared_with("reader", "group");
    let engine = grouped.plugin(Importer).plugin(Reader).start().unwrap();
    let importer = engine.get::<Importer>().unwrap();
    for _ in 0..500 {
        assert_eq!(importer.import().timeout(PATIENCE / 6).wait(), Ok(0));
    }
    engine.close().unwrap();
}

#[test]
fn what_built_a_removed_plugin_is_dropped_with_it() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().workers(1), ["a"]);
    let captured = Arc::new(());
    let inside = (Bomb, captured.clone());
    let build = move |_: &Ctx<Puppet>| {
        let _ = &inside;
        Ok(Puppet::default())
    };
    engine.add_plugin_with("b", build).unwrap();
    engine.remove_plugin("b").unwrap();
    eventually(|| Arc::strong_count(&captured) == 1);
    assert_eq!(a.echo(1).wait(), Ok(1));
    engine.close().unwrap();
}

#[test]
fn a_loop_of_awaited_inline_asks_lets_a_neighbour_run() {
    #[plugin(manual)]
    struct Flag(bool);

    #[handlers]
    impl Flag {
        #[on_req(inline)]
        fn is_set(&self) -> bool {
            self.0
        }

        #[on_req(inline)]
        fn set(&mut self) {
            self.0 = true;
        }
    }

    #[plugin(manual)]
    struct Neighbour(FlagRef);

    #[handlers]
    impl Neighbour {
        /// Says whether the other has set the flag within a great many looks.
        #[on_req]
        async fn watch(&mut self, other: NeighbourRef) -> bool {
            other.set().await.unwrap();
            for _ in 0..100_000 {
                if self.0.is_set().await.unwrap() {
                    return true;
                }
            }
            false
        }

        #[on_notice]
        async fn set(&mut self) {
            self.0.set().await.unwrap();
        }
    }

    let grouped = quiet().shared_with("a", "group").shared_with("b", "group");
    let engine = quiet().plugin(Flag(false)).start().unwrap();
    let flag = engine.get::<Flag>().unwrap();
    engine.settle().unwrap();
    let with_a = grouped.plugin_as("a", Neighbour(flag.clone()));
    let others = with_a.plugin_as("b", Neighbour(flag)).start().unwrap();
    let [a, b] = ["a", "b"].map(|name| others.get_named::<Neighbour>(name).unwrap());
    assert_eq!(a.watch(b).wait(), Ok(true));
    others.close().unwrap();
    engine.close().unwrap();
}

#[test]
fn a_turn_on_a_shared_worker_is_32_messages_however_quick_they_have_been() {
    let names = ["a", "b", "c"];
    let grouped = names.iter().fold(quiet(), |builder, name| builder.shared_with(name, "group"));
    let Stage { engine, puppets: [a, b, c], .. } = stage(grouped, names);
    for round in 0..20 {
        let gate = b.held();
        (0..1000).for_each(|n| a.note(n).send().unwrap());
        let inside = engine.clone();
        let handled = c.starts(move |_| inside.stats()["a"].handled);
        gate.open();
        assert!(handled.recv_timeout(PATIENCE).unwrap() - 1000 * round <= 32);
        engine.settle().unwrap();
    }
    engine.close().unwrap();
}
