use std::time::Duration;

use ek_core::prelude::*;
use ek_core::testing::{Fake, Test};

use crate::plugins::*;

fn strategy(credit: Fake<dyn Credit>) -> Test<Strategy> {
    let broker = Fake::<dyn Broker>::new().on(BrokerRef::place, |_| Ok(1));
    MainEngine::builder().fake(credit).fake(broker).test::<Strategy>()
}

#[test]
fn every_hundredth_tick_is_an_order_if_there_is_credit() {
    let test = strategy(Fake::new().on(CreditRef::reserve, |&amount| amount < 250));
    (1..=300).for_each(|sequence| test.publish(Tick { sequence, price: sequence }));
    assert_eq!(test.calls(CreditRef::reserve), [100, 200, 300]);
    assert_eq!(test.calls(BrokerRef::place), [100, 200]);
}

#[test]
fn nothing_is_ordered_while_risk_is_silent() {
    let test = strategy(Fake::new().never_answer(CreditRef::reserve));
    test.publish(Tick { sequence: 100, price: 7 });
    test.advance(Duration::from_secs(5));
    assert!(test.failures()[0].contains("did not answer within 5s"));
    assert!(test.calls(BrokerRef::place).is_empty());
}

#[test]
fn what_does_not_fit_takes_no_credit() {
    let test = MainEngine::builder().test::<Risk>();
    let credit = CreditRef::from(test.stub());
    assert_eq!([5, 999_996].map(|it| credit.reserve(it).wait().unwrap()), [true, false]);
    assert_eq!(test.inspect(|risk| risk.exposure), 5);
}

#[test]
fn an_order_is_published_with_its_id() {
    let test = MainEngine::builder().test::<Orders>();
    assert_eq!(test.wait(BrokerRef::from(test.stub()).place(7)), Ok(Ok(1)));
    assert!(matches!(&test.published::<Placed>()[..], [it] if (it.id, it.price) == (1, 7)));
}

#[test]
fn the_journal_is_written_at_the_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let test = MainEngine::builder().test_plugin(Journal::new(file.path().into()));
    test.publish(Placed { id: 1, price: 7 });
    drop(test);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "1,7\n");
}

#[test]
fn the_readme_shows_this_graph() {
    let graph = MainEngine::builder().discover().plugin(Journal::new("".into())).graph().mermaid();
    assert!(
        include_str!("../../docs/observability.md").contains(&format!("```mermaid\n{graph}```")),
        "{graph}"
    );
}
