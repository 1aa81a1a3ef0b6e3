use std::sync::LazyLock;

use ::tracing::{info, info_span};

use crate::*;

/// The lines of the process's subscriber, each with the spans that it is in.
static LINES: LazyLock<Trace> = LazyLock::new(|| {
    struct Writer(Trace);
    impl std::io::Write for Writer {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            self.0.push(String::from_utf8_lossy(line).trim());
            Ok(line.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let lines = Trace::default();
    let kept = lines.clone();
    tracing_subscriber::fmt()
        .without_time()
        .with_ansi(false)
        .with_writer(move || Writer(kept.clone()))
        .init();
    lines
});

/// The spans of the one line that ends so.
fn spans(ending: &str) -> String {
    let lines: Vec<_> = LINES.all().into_iter().filter(|it| it.ends_with(ending)).collect();
    let [line] = &lines[..] else { panic!("{lines:?} end with {ending}") };
    line.split(": ").next().unwrap().replace('"', "")
}

#[plugin(manual, publishes = [Ping])]
#[derive(Default)]
struct Front;

#[handlers]
impl Front {
    #[on_notice]
    async fn enter(&mut self, ctx: &Ctx<Self>, number: u64) -> Result<(), BoxError> {
        ctx.ask::<()>("back.named", number).await?;
        info!("awaited {number}");
        ctx.put("eTraced", number).await?;
        Ok(ctx.publish(Ping(number)).await?)
    }

    #[on_notice]
    fn again(&mut self, ctx: &Ctx<Self>, left: u32) -> Result<(), SendError> {
        left.checked_sub(1).map_or_else(
            || {
                info!("last round");
                Ok(())
            },
            |left| ctx.me().again(left).send(),
        )
    }
}

#[plugin(manual, shared)]
#[derive(Default)]
struct Back;

#[handlers]
impl Back {
    #[on_req]
    fn named(&self, ctx: &Ctx<Self>, number: u64) {
        info!("named {number}");
        ctx.log(ek_core::Level::Warn, format_args!("two\nlines {number}"));
    }

    #[on_event("eTraced")]
    fn topic(&self, number: &u64) {
        info!("topic {number}");
    }

    #[on_event]
    fn typed(&self, ping: &Ping) {
        info!("typed {}", ping.0);
    }
}

#[test]
fn a_handler_is_under_its_senders_span_on_every_lane() {
    LazyLock::force(&LINES);
    let engine = MainEngine::builder().with::<Front>().with::<Back>().start().unwrap();
    let front = engine.get::<Front>().unwrap();
    for number in 0..50 {
        info_span!("job", number).in_scope(|| front.enter(number).send()).unwrap();
    }
    engine.close().unwrap();
    for number in 0..50 {
        let entered = format!("job{{number={number}}}:handle{{plugin=front route=enter}}");
        assert_eq!(spans(&format!("awaited {number}")), format!("INFO {entered}"));
        let under = |route| format!("{entered}:handle{{plugin=back route={route}}}");
        for route in ["named", "topic", "typed"] {
            assert_eq!(spans(&format!("{route} {number}")), format!("INFO {}", under(route)));
        }
        let logged = spans(&format!("two\\nlines {number} plugin=\"back\""));
        assert_eq!(logged, format!("WARN {}", under("named")));
    }
}

#[test]
fn each_of_a_stream_of_events_keeps_its_own_parent() {
    LazyLock::force(&LINES);
    let engine = quiet().plugin_as("streamed", Back).start().unwrap();
    for number in 1000..1600 {
        let span = (number % 3 == 0).then(|| info_span!("job", number).entered());
        engine.publish(Ping(number)).send().unwrap();
        drop(span);
    }
    engine.close().unwrap();
    for number in (1000..1600).step_by(7) {
        let job = if number % 3 == 0 { format!("job{{number={number}}}:") } else { String::new() };
        let expected = format!("INFO {job}handle{{plugin=streamed route=typed}}");
        assert_eq!(spans(&format!("typed {number}")), expected);
    }
}

#[test]
fn mail_that_begets_mail_keeps_few_spans_alive() {
    LazyLock::force(&LINES);
    let engine = quiet().with::<Front>().start().unwrap();
    engine.get::<Front>().unwrap().again(10_000).send().unwrap();
    engine.close().unwrap();
    assert!((1..=64).contains(&spans("last round").matches("handle").count()));
}

#[test]
fn a_failure_is_logged_in_its_handlers_span() {
    LazyLock::force(&LINES);
    let engine = MainEngine::builder().plugin_as("failing", Puppet::default()).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    info_span!("job").in_scope(|| puppet.fail("sadly").send().map(|()| puppet.panics())).unwrap();
    engine.close().unwrap();
    assert_eq!(spans("sadly plugin=\"failing\""), "ERROR job:handle{plugin=failing route=fail}");
    assert_eq!(spans("boom plugin=\"failing\""), "ERROR job:handle{plugin=failing route=go}");
}

#[plugin(manual)]
#[derive(Default)]
struct Fetcher;

#[handlers]
impl Fetcher {
    #[on_notice]
    fn begin(&self, ctx: &Ctx<Self>, number: u64) {
        let pause = ctx.sleep(std::time::Duration::from_millis(1));
        let task = async move {
            pause.await;
            info!("task {number}");
        };
        ctx.task(task, move |_, _, ()| {
            info!("then {number}");
            Ok(())
        });
    }

    #[on_notice(concurrent = 8)]
    async fn overlap(&self, ctx: &Ctx<Self>, number: u64) {
        ctx.sleep(std::time::Duration::from_millis(1)).await;
        info!("overlapped {number}");
    }
}

#[test]
fn tasks_and_concurrent_handlers_each_keep_their_own_span() {
    LazyLock::force(&LINES);
    let engine = quiet().with::<Fetcher>().start().unwrap();
    let fetcher = engine.get::<Fetcher>().unwrap();
    for number in 0..20 {
        info_span!("job", number).in_scope(|| fetcher.begin(number).send()).unwrap();
    }
    for number in 0..20 {
        info_span!("job", number).in_scope(|| fetcher.overlap(number).send()).unwrap();
    }
    engine.close().unwrap();
    for number in 0..20 {
        let under =
            |route| format!("INFO job{{number={number}}}:handle{{plugin=fetcher route={route}}}");
        assert_eq!(spans(&format!("overlapped {number}")), under("overlap"));
        let task = format!("{}:handle{{plugin=fetcher route=a task}}", under("begin"));
        assert_eq!(spans(&format!(" task {number}")), task);
        assert_eq!(spans(&format!("then {number}")), task);
    }
}

#[test]
fn a_thread_that_has_sent_mail_does_not_keep_the_subscriber_of_an_engine_that_has_gone() {
    let token = std::sync::Arc::new(());
    let kept = token.clone();
    let writer = move || {
        let _kept = &kept;
        std::io::sink()
    };
    let subscriber = tracing_subscriber::fmt().with_writer(writer).finish();
    ::tracing::subscriber::with_default(subscriber, || {
        let engine = quiet().plugin(Puppet::default()).start().unwrap();
        assert_eq!(engine.get::<Puppet>().unwrap().echo(1).wait(), Ok(1));
        engine.close().unwrap();
    });
    eventually(|| std::sync::Arc::strong_count(&token) == 1);
}
