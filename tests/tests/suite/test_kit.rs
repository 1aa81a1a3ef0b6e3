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
    assert_eq!(test.inspect(|_| std::thread::current().name().map(String::from)).unwrap(), "shop");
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
            "5: `bank` did not answer within 5s",
            "65: `bank` did not answer within 60s",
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
