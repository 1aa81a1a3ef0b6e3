//! Plugins and services that `macro_rules!` writes, with each kind of fragment in each position.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use ek_core::Plugin;
use ek_core::prelude::*;
use ek_tests::*;

#[service]
trait Meter {
    #[on_req]
    fn read(&mut self) -> u8 {
        1
    }
}

#[plugin(manual, provides = [Meter])]
#[derive(Default)]
struct Basic;

#[handlers]
impl Meter for Basic {}

#[test]
fn whole_keys_and_whole_attributes() {
    macro_rules! with_keys {
        ($kind:tt, $name:ident) => {
            with_keys!(@ $kind, $name, $);
        };
        (@ $kind:tt, $name:ident, $d:tt) => {{
            macro_rules! inner {
                ($d($d key:$kind),*; $d($d option:$kind),*; $d block:meta, $d mark:meta) => {
                    #[plugin($d($d key),*)]
                    #[derive(Default)]
                    struct $name(usize);

                    #[$d block]
                    impl $name {
                        #[on_event($d($d option),*)]
                        fn heard(&mut self, events: Vec<Arc<u8>>) {
                            self.0 += events.len();
                        }

                        #[$d mark]
                        fn total(&self) -> usize {
                            self.0
                        }
                    }
                };
            }
            inner!(
                manual, name = "keyed", deps = [Basic], mailbox = 3 + 4, pool = per_core;
                all, batch = 8;
                handlers(crate = ek_core), on_req(priority)
            );
            let engine = quiet().with::<$name>().start().unwrap();
            engine.publish(1_u8).send().unwrap();
            eventually(|| engine.get::<$name>().unwrap().total().wait() == Ok(1));
            assert_eq!((<$name>::name(), <$name>::mailbox_cap()), ("keyed", 7));
        }};
    }
    with_keys!(meta, FromMeta);
    with_keys!(expr, FromExpr);
}

#[test]
fn values_of_keys() {
    macro_rules! plugin_with {
        ($key:ident, $name:expr, $size:expr, $pool:expr, $overflow:path, $panic:expr,
         $group:literal, $krate:path, $events:expr, $period:expr, $signal:path, $other:expr) => {
            #[plugin($key, name = $name, mailbox = $size * 2, overflow = $overflow)]
            struct Sized;

            #[handlers(crate = $krate)]
            impl Sized {
                #[on_timer(every = $period)]
                fn tick(&self) {}

                #[on_signal($signal, $other)]
                fn signal(&self) {}
            }

            #[plugin($key, pool = $pool, on_panic = $panic, publishes = $events, crate = $krate)]
            struct Pooled;

            #[handlers]
            impl Pooled {}

            #[plugin($key, shared = $group, mailbox = { $size * 3 })]
            struct Grouped;

            #[handlers]
            impl Grouped {}
        };
    }
    plugin_with! {
        manual, "sized", 1 + 2, per_core, drop_oldest, continue,
        "desk", ::ek_core, [u8, u16], "1h", SIGINT, SIGTERM
    }
    assert_eq!((Sized::name(), Sized::mailbox_cap(), Sized::routes().len()), ("sized", 6, 2));
    assert_eq!(Grouped::mailbox_cap(), 9);
    let _ = |ctx: &Ctx<Pooled>| ctx.publish(1_u16);
}

#[test]
fn entries_of_lists() {
    macro_rules! wired {
        ($ty:ty, $path:path, $object:ty, $all:meta, $name:expr, $event:ty) => {
            #[plugin(manual, provides = [$ty], deps = [$object, $all, $name], publishes = [$event])]
            struct ByType;

            #[handlers]
            impl $ty for ByType {}

            #[plugin(manual, provides = [$path], deps = [dyn $path, all(dyn $path)])]
            struct ByPath;

            #[handlers]
            impl $path for ByPath {}

            #[plugin(manual, provides = [$object], deps = [all($object)])]
            struct ByObject;

            #[handlers]
            impl Meter for ByObject {}
        };
    }
    wired!(Meter, self::Meter, dyn Meter, all(dyn Meter), "basic", HashMap<u8, u8>);
    assert_eq!((ByType::deps().len(), ByPath::deps().len(), ByObject::deps().len()), (3, 2, 1));
    let _ = |ctx: &Ctx<ByType>| (ctx.all::<dyn Meter>(), ctx.publish(HashMap::new()));
}

#[test]
fn topics_and_the_arguments_of_events() {
    #[allow(non_upper_case_globals)]
    const lower: &str = "eLower";

    macro_rules! listener {
        ($literal:literal, $expr:expr, $path:path, $topic:pat, $text:ty, $payload:ty) => {
            #[plugin(manual)]
            #[derive(Default)]
            struct Listener(u8);

            #[handlers]
            impl Listener {
                #[on_event($literal)]
                fn literal(&mut self, $topic: $text) {
                    self.0 += 1;
                }

                #[on_event($expr, all)]
                fn expr(&mut self, by: $payload) {
                    self.0 += by;
                }

                #[on_event($path)]
                fn path(&mut self) {
                    self.0 += 100;
                }

                #[on_req]
                fn total(&self) -> u8 {
                    self.0
                }
            }
        };
    }
    listener!("eOne", concat!("e", "Two"), lower, _topic, &str, &u8);
    let engine = quiet().with::<Listener>().start().unwrap();
    for topic in ["eOne", "eTwo", lower] {
        engine.put(topic, 10_u8).send().unwrap();
    }
    eventually(|| engine.get::<Listener>().unwrap().total().wait() == Ok(111));
}

#[test]
fn signatures() {
    struct Fixed<const N: usize>;

    macro_rules! signed {
        ($vis:vis $plugin:ident, $own:ty, $life:lifetime, $ctx:ty, $reply:ty, $object:ty,
         $pair:pat, $param:pat_param, $value:ident, $sum:expr, $n:expr) => {
            #[plugin(manual)]
            #[derive(Default)]
            $vis struct $plugin;

            #[handlers]
            impl $own {
                #[on_req]
                $vis fn add(&self, _: $ctx, $pair: (u8, u8), $param: u8, reply: $reply) {
                    reply.send($sum);
                }

                #[on_req]
                $vis fn alike(&self, $value: u8, value: u8) -> u8 {
                    $value - value
                }

                #[on_req]
                $vis fn show(&self, it: &$life $object, _: Fixed<{ $n * 2 }>) -> (String, [u8; $n * 2]) {
                    (it.to_string(), [0; 4])
                }
            }
        };
    }
    signed! {
        Signed, Signed, 'static, &Ctx<Self>, Reply<u8>, dyn Display + Sync,
        (a, b), mut c, value, { c += a; c + b }, 1 + 1
    }
    let engine = quiet().with::<Signed>().start().unwrap();
    let signed = engine.get::<Signed>().unwrap();
    assert_eq!(signed.add((1, 2), 3).wait(), Ok(6));
    assert_eq!(signed.alike(5, 3).wait(), Ok(2));
    assert_eq!(signed.show(&7, Fixed::<4>).wait(), Ok(("7".to_owned(), [0; 4])));
}

#[test]
fn bodies_keep_their_meaning() {
    macro_rules! bodies {
        ($block:block, $sum:expr, $statement:stmt, $name:ident, $pattern:pat) => {
            #[service]
            trait Sums {
                #[on_req]
                fn whole(&mut self) -> u8 $block

                #[on_req]
                fn provided(&mut self) -> u8;

                #[on_req]
                fn turned(&mut self, reply: Reply<u8>);

                #[on_req]
                fn mixed(&mut self) -> (u8, bool) {
                    $statement
                    match $name {
                        found @ $pattern => (found + $sum * 2, true),
                        _ => (0, false),
                    }
                }
            }

            #[plugin(manual, provides = [Sums])]
            #[derive(Default)]
            struct Adder;

            #[handlers]
            impl Sums for Adder {
                fn provided(&mut self) -> u8 $block

                fn turned(&mut self) -> u8 {
                    $sum * 2
                }
            }

            #[handlers]
            impl Adder {
                const BARE: u8 = $sum * 2;
                const BRACED: u8 = { $statement $name + $sum * 2 };

                #[on_req]
                fn whole(&self) -> u8 $block

                #[on_req]
                fn products(&self) -> [u8; 3] {
                    [$sum * 2, Self::BARE, Self::BRACED]
                }
            }
        };
    }
    bodies!({ 9 }, 1 + 2, let ten = 10, ten, 5 | 10);
    let engine = quiet().with::<Adder>().start().unwrap();
    let adder = engine.get::<Adder>().unwrap();
    let sums = SumsRef::from(adder.clone());
    assert_eq!(adder.products().wait(), Ok([6, 6, 16]));
    assert_eq!(sums.mixed().wait(), Ok((16, true)));
    assert_eq!(sums.turned().wait(), Ok(6));
    for whole in [adder.whole(), sums.whole(), sums.provided()] {
        assert_eq!(whole.wait(), Ok(9));
    }
}

#[test]
fn whole_items() {
    macro_rules! members {
        ([$($head:tt)*] $($member:item)*) => { $($head)* { $($member)* } };
    }
    macro_rules! attach {
        ($($attribute:meta => $item:item)*) => { $(#[$attribute] $item)* };
    }
    members! {
        [#[service] trait Listed]
        /// A doc comment.
        #[on_req] fn required(&mut self) -> u8;
        #[on_req] fn defaulted(&mut self) -> u8 { 2 }
        #[cfg(any())] #[on_req] fn absent(&mut self) -> Missing;
    }
    members! {
        [#[handlers] impl Listed for Whole]
        fn required(&mut self, reply: Reply<u8>) { reply.send(1) }
    }
    members! {
        [#[handlers] impl Whole]
        const THREE: u8 = 3;
        #[new] fn new() -> Self { Self(Self::THREE) }
        #[on_req] pub(crate) async fn own(&self) -> u8 { self.0 }
    }
    attach! {
        plugin(manual, provides = [Listed, Attached]) => struct Whole(u8);
        service => trait Attached { #[on_req] fn four(&mut self) -> u8; }
        handlers => impl Attached for Whole { fn four(&mut self) -> u8 { 4 } }
    }
    let engine = quiet().with::<Whole>().start().unwrap();
    let whole = engine.get::<Whole>().unwrap();
    let listed = ListedRef::from(whole.clone());
    let attached = AttachedRef::from(whole.clone());
    let asks = [listed.required(), listed.defaulted(), whole.own(), attached.four()];
    assert_eq!(asks.map(|ask| ask.wait().unwrap()), [1, 2, 3, 4]);
}
