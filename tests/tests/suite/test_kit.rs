//! `ek_core::testing`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ek_core::prelude::*;
use ek_core::testing::{Fake, Test};
use ek_tests::*;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
struct Sold(u64);

#[service]
trait Audit {
    #[on_notice]
    fn record(&mut self, item: String, price: u64);
}

#[plugin]
#[derive(Default)]
struct Bank;

#[handlers]
impl Bank {
    #[on_req]
    fn charge(&self, price: u64) -> bool {
        price == 1
    }
}

#[plugin(manual, deps = [Bank, dyn Audit], publishes = [Sold])]
#[derive(Default)]
struct Shop {
    began: Option<Instant>,
    diary: Vec<(u64, String)>,
}

#[handlers]
impl Shop {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        self.began = Some(ctx.now());
    }

    #[on_notice]
    fn sell(&mut self, ctx: &Ctx<Self>, price: u64) -> Result<(), BoxError> {
        match ctx.dep::<Bank>().charge(price).wait() {
            Ok(true) => {
                ctx.dep::<dyn Audit>().record("tea".into(), price).send()?;
                ctx.publish(Sold(price)).send()?;
                ctx.put("eSold", price.to_string()).send()?;
            }
            Ok(false) => {}
            Err(error) => self.write(ctx, error),
        }
        Ok(())
    }

    #[on_notice]
    async fn sell_async(&mut self, ctx: &Ctx<Self>, patience: Duration) {
        let outcome = ctx.dep::<Bank>().charge(0).timeout(patience).await;
        self.write(ctx, outcome.unwrap_err());
    }

    #[on_notice]
    fn remind(&mut self, ctx: &Ctx<Self>, seconds: u32, cancel: bool) -> Result<(), BoxError> {
        let watch = ctx.after(SECOND * seconds, |this, ctx| {
            this.write(ctx, "reminder");
            Ok(())
        })?;
        cancel.then(|| watch.cancel());
        Ok(())
    }

    #[on_timer(every = "25m")]
    fn sweep(&mut self, ctx: &Ctx<Self>) {
        self.write(ctx, "sweep");
    }

    #[on_notice]
    fn burn(&mut self) {
        panic!("on fire");
    }

    fn write(&mut self, ctx: &Ctx<Self>, what: impl ToString) {
        self.diary.push(((ctx.now() - self.began.unwrap()).as_secs(), what.to_string()));
    }
}

fn shop(bank: Fake<Bank>) -> Test<Shop> {
    let audit = Fake::<dyn Audit>::new().on(AuditRef::record, |_| ());
    MainEngine::builder().fake(bank).fake(audit).test::<Shop>()
}

fn diary(test: &Test<Shop>) -> Vec<String> {
    test.inspect(|shop| shop.diary.iter().map(|(at, what)| format!("{at}: {what}")).collect())
}

fn failure(test: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(test)).expect_err("the test fails").downcast().unwrap()
}

#[test]
fn fakes_answer_and_all_that_is_sent_is_recorded() {
    let test = shop(Fake::new().on(BankRef::charge, |&price| price < 10));
    test.listen("eSold");
    [3, 30, 4].into_iter().for_each(|price| test.stub().sell(price).send().unwrap());
    assert_eq!(test.calls(BankRef::charge), [3, 30, 4]);
    assert_eq!(test.calls(AuditRef::record), [("tea".into(), 3), ("tea".into(), 4)]);
    assert_eq!(test.published::<Sold>(), [Sold(3).into(), Sold(4).into()]);
    assert_eq!(test.published::<String>(), ["3", "4"].map(|it| it.to_owned().into()));
    assert!(test.calls(BankRef::charge).is_empty() && test.published::<Sold>().is_empty());
}

#[test]
fn a_dependency_without_a_fake_is_the_real_one() {
    let audit = Fake::<dyn Audit>::new().on(AuditRef::record, |_| ());
    let test = MainEngine::builder().fake(audit).test::<Shop>();
    [2, 1].into_iter().for_each(|price| test.stub().sell(price).send().unwrap());
    assert_eq!(test.published::<Sold>(), [Sold(1).into()]);
    assert_ne!(test.inspect(|_| std::thread::current().id()), std::thread::current().id());
}

#[test]
fn an_hour_fires_timers_and_deadlines_in_order() {
    let test = shop(Fake::new().never_answer(BankRef::charge));
    test.stub().remind(1600, false).send().unwrap();
    test.stub().remind(1700, true).send().unwrap();
    test.stub().sell(1).send().unwrap();
    test.stub().sell_async(SECOND * 60).send().unwrap();
    test.advance(SECOND * 3600);
    assert_eq!(
        diary(&test),
        [
            "5: `bank` did not answer within 5s; it is idle, with 0 queued",
            "65: `bank` did not answer within 60s; it is idle, with 0 queued",
            "1500: sweep",
            "1600: reminder",
            "3000: sweep"
        ]
    );
    test.advance(SECOND * 899);
    assert_eq!(diary(&test).len(), 5);
    test.advance(SECOND);
    assert_eq!(diary(&test)[5], "4500: sweep");
}

#[test]
fn a_test_ends_though_an_ask_is_never_answered() {
    let test = shop(Fake::new().never_answer(BankRef::charge));
    test.stub().sell_async(SECOND * 86_400).send().unwrap();
    assert_eq!(test.calls(BankRef::charge), [0]);
}

#[test]
fn a_panic_an_unexpected_call_and_a_dead_letter_each_fail_the_test() {
    let panicked = failure(|| shop(Fake::new()).stub().burn().send().unwrap());
    assert!(panicked.contains("`burn`") && panicked.contains("on fire"), "{panicked}");

    let unexpected = failure(|| {
        let test = shop(Fake::new());
        test.stub().sell(1).send().unwrap();
        diary(&test);
    });
    assert!(
        unexpected.contains("`charge`") && unexpected.contains("unexpected call"),
        "{unexpected}"
    );

    let dead = failure(|| {
        let test = MainEngine::builder().test_plugin(Puppet::default());
        let puppet = test.stub();
        let gate = puppet.held();
        puppet.note(1).send().unwrap();
        puppet.crash().send().unwrap();
        gate.open();
        test.engine();
    });
    assert!(dead.contains("a dead letter for `puppet.note`"), "{dead}");
}

#[test]
fn a_failure_that_is_taken_does_not_fail_the_test() {
    let test = shop(Fake::new());
    test.stub().burn().send().unwrap();
    assert!(matches!(&test.failures()[..], [line] if line.contains("on fire")));
}

#[test]
fn tests_do_not_see_each_other() {
    std::thread::scope(|scope| {
        for price in 0..8 {
            scope.spawn(move || {
                let test = shop(Fake::new().on(BankRef::charge, |_| true));
                test.listen("eSold");
                test.stub().sell(price).send().unwrap();
                test.advance(SECOND * 1500 * price as u32);
                assert_eq!(test.published::<Sold>(), [Sold(price).into()]);
                assert_eq!(test.published::<String>().len(), 1);
                assert_eq!(diary(&test).len() as u64, price);
            });
        }
    });
}

#[plugin(manual, pool = 3, deps = [dyn Audit], publishes = [Sold])]
#[derive(Default)]
struct Tills;

#[handlers]
impl Tills {
    #[on_notice(batch = 8)]
    fn ring(&mut self, _prices: Vec<u64>) {}

    #[on_timer(every = "1s")]
    fn tick(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.publish(Sold(ctx.instance() as u64)).send()
    }
}

/// Does as it is told, with `Tills` and `Bank` at hand.
#[plugin(manual, deps = [Tills, Bank])]
#[derive(Default)]
struct Clerk(Option<AskError>);

#[handlers]
impl Clerk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        self.0 = ctx.dep::<Bank>().charge(0).wait().err();
        (0..100).try_for_each(|price| ctx.dep::<Tills>().ring(price).send())
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) {
        self.0 = ctx.dep::<Bank>().charge(0).wait().err();
    }

    #[on_req]
    fn later(&mut self, ctx: &Ctx<Self>, seconds: u32, reply: Reply<u32>) -> std::io::Result<()> {
        ctx.after(SECOND * seconds, move |_, _| {
            reply.send(seconds);
            Ok(())
        })?;
        Ok(())
    }

    #[on_notice]
    fn spin(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        ctx.after(Duration::ZERO, Self::spin)?;
        Ok(())
    }
}

fn clerk() -> ek_core::EngineBuilder {
    MainEngine::builder().fake(Fake::<Tills>::new().on(TillsRef::ring, |_| ()))
}

#[test]
fn a_fake_has_none_of_the_real_ones_batches_pool_timers_or_dependencies() {
    let test = clerk().test::<Clerk>();
    test.advance(SECOND * 5);
    assert!(test.calls(TillsRef::ring).into_iter().eq(0..100));
    assert_eq!(test.engine().stats()["tills"].instances.len(), 1);
}

#[test]
fn a_fake_outranks_another_provider() {
    #[plugin(manual, provides = [Audit])]
    struct Real;

    #[handlers]
    impl Audit for Real {
        fn record(&mut self, _: String, _: u64) {}
    }

    let audit = Fake::<dyn Audit>::new().on(AuditRef::record, |_| ());
    let test = MainEngine::builder().plugin(Real).fake(audit).test::<Shop>();
    test.stub().sell(1).send().unwrap();
    assert_eq!(test.calls(AuditRef::record).len(), 1);
}

#[test]
#[cfg(feature = "config")]
fn the_whole_programs_file_will_do() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "[plugins.other]\nx = 1\n[plugins.ek-log]\nenable = false\n[plugins.tills]\npool = 2\ny = 1\n\
        [plugins.bank]\npool = 2\n[[sources]]\nkey = 'in'\nconnect = 'tcp_src'";
    std::fs::write(&file, text).unwrap();
    let stats = clerk().config_file(file.path()).test::<Clerk>().engine().stats();
    assert_eq!([stats["tills"].instances.len(), stats["bank"].instances.len()], [1, 2]);
}

#[test]
fn an_ask_in_a_hook_that_is_never_answered_times_out() {
    let test = clerk().fake(Fake::<Bank>::new().never_answer(BankRef::charge)).test::<Clerk>();
    assert!(test.inspect(|clerk| matches!(clerk.0, Some(AskError::Timeout { .. }))));
    test.engine().close().unwrap();
}

#[test]
fn timers_of_one_moment_fire_in_the_order_of_their_instances() {
    for _ in 0..20 {
        let test = MainEngine::builder().fake(Fake::<dyn Audit>::new()).test::<Tills>();
        test.advance(SECOND * 2);
        assert!(test.published::<Sold>().iter().map(|it| it.0).eq([0, 1, 2, 0, 1, 2]));
    }
}

#[test]
fn mistakes_in_a_test_are_called_by_name() {
    let unheard = failure(|| shop(Fake::new()).publish(Sold(1)));
    assert!(unheard.contains("no plugin handles"), "{unheard}");
    let asserted = failure(|| shop(Fake::new()).inspect(|shop| assert_eq!(shop.diary.len(), 7)));
    assert!(asserted.starts_with("assertion"), "{asserted}");
}

#[test]
fn wait_moves_time_on_until_the_reply_or_the_deadline() {
    let test = clerk().test::<Clerk>();
    assert_eq!(test.wait(test.stub().later(4)), Ok(4));
    assert_eq!(test.wait(test.stub().later(600).timeout(SECOND * 601)), Ok(600));
    for seconds in [5, 6] {
        assert!(matches!(test.wait(test.stub().later(seconds)), Err(AskError::Timeout { .. })));
    }
    test.advance(Duration::MAX);
}

#[test]
fn a_timer_that_keeps_time_from_moving_fails_the_test() {
    let spun = failure(|| {
        let test = clerk().test::<Clerk>();
        test.stub().spin().send().unwrap();
        test.advance(SECOND);
    });
    assert!(spun.contains("time cannot move"), "{spun}");
}
