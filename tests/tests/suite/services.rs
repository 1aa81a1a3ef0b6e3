use ek_core::prelude::*;
use ek_tests::*;

#[service]
trait Pricing {
    #[on_req]
    fn price(&self, symbol: String, lots: u64) -> u64;

    #[on_req]
    fn quote(&mut self, reply: Reply<u64>);

    #[on_notice]
    fn set(&mut self, price: u64);

    #[on_req(priority)]
    fn parse(&mut self, text: String) -> Result<u64, std::num::ParseIntError> {
        Ok(text.parse::<u64>()? + 1)
    }
}

#[service]
trait Named {
    #[on_req]
    fn who(&mut self) -> String;
}

#[plugin(manual, provides = [Named, Pricing])]
#[derive(Default)]
struct Broker(u64);

#[handlers]
impl Broker {
    #[on_req]
    fn own(&self) -> u64 {
        self.0
    }
}

#[handlers]
impl Pricing for Broker {
    async fn price(&mut self, symbol: String, lots: u64) -> u64 {
        self.0 * lots + symbol.len() as u64
    }

    #[on_req]
    fn quote(&self, reply: Reply<u64>) {
        reply.send(self.0);
    }

    fn set(&mut self, price: u64) -> Result<(), BoxError> {
        self.0 = std::num::NonZero::try_from(price)?.get();
        Ok(())
    }
}

#[handlers]
impl Named for Broker {
    fn who(&mut self, ctx: &Ctx<Self>) -> String {
        ctx.name().to_owned()
    }
}

/// Has no `#[handlers]` block of its own.
#[plugin(manual, provides = [Named])]
#[derive(Default)]
struct Fake;

#[handlers]
impl Named for Fake {
    fn who(&mut self, ctx: &Ctx<Self>) -> String {
        format!("fake {}", ctx.name())
    }
}

#[plugin(manual, name = "a-consumer", deps = [dyn Named])]
#[derive(Default)]
struct Consumer;

#[handlers]
impl Consumer {
    #[on_req]
    fn whose(&self, ctx: &Ctx<Self>) -> String {
        ctx.dep::<dyn Named>().who().wait().unwrap()
    }
}

#[plugin(manual, name = "a-roll", deps = [all(dyn Named)])]
#[derive(Default)]
struct Roll;

#[handlers]
impl Roll {
    #[on_start]
    fn start(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        ctx.all::<dyn Named>().iter().try_for_each(|it| it.who().wait().map(drop))
    }

    #[on_stop]
    fn stop(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        self.start(ctx)
    }

    #[on_req]
    fn call(&self, ctx: &Ctx<Self>) -> Vec<String> {
        ctx.all::<dyn Named>().iter().map(|it| it.who().wait().unwrap()).collect()
    }
}

#[test]
fn a_plugins_stub_narrows_to_each_service_and_all_share_its_mailbox() {
    let engine = quiet().with::<Broker>().with::<Fake>().start().unwrap();
    let broker = engine.get::<Broker>().unwrap();
    let (pricing, named): (PricingRef, NamedRef) = (broker.clone().into(), broker.clone().into());
    pricing.set(10).send().unwrap();
    pricing.set(0).send().unwrap();
    assert_eq!((broker.own().wait(), pricing.quote().wait()), (Ok(10), Ok(10)));
    assert_eq!(engine.get::<dyn Pricing>().unwrap().price("abc".into(), 2).wait(), Ok(23));
    assert_eq!(engine.ask::<u64>("broker.price", ("a".to_owned(), 1u64)).wait(), Ok(11));
    assert_eq!(pricing.parse("1".into()).wait(), Ok(Ok(2)));
    assert_eq!((named.who().wait().unwrap().as_str(), named.plugin_name()), ("broker", "broker"));
    assert_eq!(engine.stats()["broker"].failed, 1);
    assert_eq!(NamedRef::from(engine.get::<Fake>().unwrap()).who().wait().unwrap(), "fake fake");
}

#[test]
fn no_provider_or_several_is_a_start_error_until_one_is_chosen() {
    let consumer = || quiet().with::<Consumer>();
    assert!(
        matches!(consumer().start(), Err(PluginError::UnknownDep { dep, .. }) if dep.ends_with("Named"))
    );
    let both = || consumer().with::<Broker>().with::<Fake>();
    assert!(
        matches!(both().start(), Err(PluginError::Ambiguous { candidates, .. }) if candidates == ["broker", "fake"])
    );
    assert!(matches!(
        both().provider::<dyn Named>("typo").start(),
        Err(PluginError::UnknownName(_))
    ));
    assert!(matches!(
        both().provider::<dyn Pricing>("fake").start(),
        Err(PluginError::Invalid { .. })
    ));

    let engine = both().provider::<dyn Named>("fake").start().unwrap();
    assert_eq!(engine.get::<Consumer>().unwrap().whose().wait().unwrap(), "fake fake");
    assert_eq!(engine.get_named::<dyn Named>("broker").unwrap().who().wait().unwrap(), "broker");
}

#[test]
fn all_starts_after_every_provider_and_follows_adds_and_removals() {
    assert!(
        quiet()
            .with::<Roll>()
            .start()
            .unwrap()
            .get::<Roll>()
            .unwrap()
            .call()
            .wait()
            .unwrap()
            .is_empty()
    );
    let engine = quiet().with::<Roll>().with::<Fake>().start().unwrap();
    let roll = engine.get::<Roll>().unwrap();
    assert_eq!(roll.call().wait().unwrap(), ["fake fake"]);
    engine.add::<Broker>().unwrap();
    assert_eq!(roll.call().wait().unwrap(), ["broker", "fake fake"]);
    engine.remove_plugin("fake").unwrap();
    assert_eq!(roll.call().wait().unwrap(), ["broker"]);
}

#[test]
fn a_cycle_through_a_service_is_found_at_start() {
    #[plugin(manual, deps = [Consumer], provides = [Named])]
    #[derive(Default)]
    struct Circular;

    #[handlers]
    impl Named for Circular {
        fn who(&mut self) -> String {
            String::new()
        }
    }

    let error = quiet().with::<Circular>().start().unwrap_err();
    assert_eq!(error.to_string(), "dependency cycle: a-consumer -> circular -> a-consumer");
}

#[test]
fn a_service_stub_follows_its_name_to_a_provider_of_another_type() {
    let engine = quiet().with::<Consumer>().plugin_as("p", Fake).start().unwrap();
    let (consumer, named) = (engine.get::<Consumer>().unwrap(), engine.get::<dyn Named>().unwrap());
    engine.remove_plugin("p").unwrap();
    engine.add_plugin_as("p", Puppet::default()).unwrap();
    assert!(matches!(named.who().wait(), Err(AskError::TargetGone { .. })));
    engine.remove_plugin("p").unwrap();
    engine.add_plugin_as("p", Broker(0)).unwrap();
    assert_eq!(
        (consumer.whose().wait().unwrap(), named.who().wait().unwrap()),
        ("p".into(), "p".into())
    );
}

#[test]
fn a_cycle_among_added_plugins_leaves_the_others_to_stop_in_order() {
    #[plugin(manual, provides = [Named], deps = [all(dyn Named)])]
    struct Fan;

    #[handlers]
    impl Named for Fan {
        fn who(&mut self) -> String {
            "fan".into()
        }
    }

    let engine = quiet().with::<Roll>().start().unwrap();
    ["fan0", "fan1"].into_iter().for_each(|name| engine.add_plugin_as(name, Fan).unwrap());
    engine.add::<Fake>().unwrap();
    assert_eq!(engine.close(), Ok(()));
}
