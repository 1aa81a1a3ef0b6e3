//! Shapes of user code that the macros must take, each run to show that it is wired rightly.

use std::fmt::Display;

use ek_core::prelude::*;
use ek_core::{Plugin, PluginContext};
use ek_tests::*;

#[derive(Debug, PartialEq)]
struct Private(u8);

#[plugin(manual)]
#[derive(Default)]
struct HTTPOddities(u8);

#[handlers]
impl HTTPOddities {
    #![allow(clippy::unused_self)]

    const STEP: u8 = 1;

    fn helper(&mut self) -> u8 {
        self.0 += Self::STEP;
        self.0
    }

    /// Not compiled, so its types need not exist.
    #[cfg(any())]
    #[on_req]
    fn absent(&self, _: Missing) -> Missing {}

    /// A doc comment.
    #[cfg(test)]
    #[on_req]
    fn clone(&mut self) -> u8 {
        self.helper()
    }

    #[on_req]
    pub(crate) fn add(
        &self,
        (a, b): (u8, u8),
        Private(c): Private,
        _: bool,
        mut r#type: u8,
    ) -> Private {
        r#type += a + b + c;
        Private(r#type)
    }

    #[on_notice]
    fn send(&mut self, ctx: &PluginContext, mail: u8, plugin: u8) {
        self.0 = mail + plugin + ctx.instance() as u8;
    }

    #[on_req]
    fn name(&self) -> &'static str {
        "handler"
    }

    #[on_req]
    fn r#loop(&self, ctx: u8, arg0: u8, _: [u8; Self::STEP as usize]) -> Option<Box<Self>> {
        Some(Box::new(Self(ctx + arg0)))
    }

    #[on_req]
    fn large(&self, words: [u64; 32]) -> [u64; 32] {
        words.map(|it| it + 1)
    }
}

#[test]
fn odd_names_patterns_and_attributes() {
    let engine = quiet().with::<HTTPOddities>().start().unwrap();
    let stub = engine.get::<HTTPOddities>().unwrap();
    assert_eq!(<HTTPOddities as Plugin>::name(), "http_oddities");
    assert_eq!(stub.clone().wait(), Ok(1));
    assert_eq!(Clone::clone(&stub).add((1, 2), Private(3), true, 4).wait(), Ok(Private(10)));
    stub.send(4, 5).send().unwrap();
    assert_eq!(stub.clone().wait(), Ok(10));
    assert_eq!(stub.name().wait(), Ok("handler"));
    assert_eq!(stub.r#loop(1, 2, [0]).wait().unwrap().unwrap().0, 3);
    assert!(
        engine
            .ask::<Option<Box<HTTPOddities>>>("http_oddities.loop", (1u8, 2u8, [0u8]))
            .wait()
            .is_ok()
    );
    assert_eq!(stub.large([1; 32]).wait(), Ok([2; 32]));
    assert_eq!(format!("{stub:?}"), "HTTPOdditiesRef(\"http_oddities\")");
}

#[plugin(manual, publishes = [T])]
#[derive(Default)]
struct Cell<T, const N: usize>(Vec<T>)
where
    T: Display;

#[handlers]
impl<T: Display + Clone + Send + Sync + 'static, const N: usize> Cell<T, N> {
    #[on_req]
    fn show(&mut self, ctx: &Ctx<Self>, value: T) -> Result<String, SendError> {
        ctx.publish(value.clone()).send()?;
        Ok(format!("{value} of {N} after {}", self.0.len()))
    }

    #[on_event]
    fn heard(&mut self, value: &T) {
        self.0.push(value.clone());
    }
}

#[plugin(manual, deps = [Cell<u8, 2>])]
struct Reader(String);

#[handlers]
impl Reader {
    #[cfg(not(test))]
    #[new]
    fn never() -> Self {}

    #[cfg(test)]
    #[new]
    fn new(ctx: &Ctx<Self>) -> Result<Self, BoxError> {
        Ok(Self(ctx.dep::<Cell<u8, 2>>().show(7).wait()??))
    }

    #[on_req]
    fn read(&self) -> String {
        self.0.clone()
    }
}

#[test]
fn generic_plugins_and_a_constructor_that_asks() {
    let engine =
        quiet().with::<Reader>().plugin_as("text", Cell::<String, 1>(Vec::new())).start().unwrap();
    assert_eq!(engine.get::<Reader>().unwrap().read().wait().unwrap(), "7 of 2 after 0");
    assert_eq!(
        engine.get::<Cell<u8, 2>>().unwrap().show(8).wait().unwrap().unwrap(),
        "8 of 2 after 1"
    );
    assert_eq!(
        engine.get::<Cell<String, 1>>().unwrap().show("x".into()).wait().unwrap().unwrap(),
        "x of 1 after 0"
    );
}

macro_rules! twin {
    ($module:ident, $name:literal, $arg:ty) => {
        mod $module {
            use ek_core::prelude::*;

            pub struct Event;

            #[plugin(manual, name = $name)]
            #[derive(Default)]
            pub struct Twin(u8);

            #[handlers]
            impl Twin {
                #[on_event]
                fn event(&mut self, _: $arg) {
                    self.0 += 1;
                }

                #[on_req]
                fn events(&self) -> u8 {
                    self.0
                }
            }
        }
    };
}

twin!(left, "left", &Event);
twin!(right, "right", &Event);

#[test]
fn types_of_one_name_in_two_modules_stay_apart() {
    let engine = quiet().with::<left::Twin>().with::<right::Twin>().start().unwrap();
    (0..2).for_each(|_| engine.publish(left::Event).send().unwrap());
    engine.publish(right::Event).send().unwrap();
    assert_eq!(engine.get::<left::Twin>().unwrap().events().wait(), Ok(2));
    assert_eq!(engine.get::<right::Twin>().unwrap().events().wait(), Ok(1));
}
