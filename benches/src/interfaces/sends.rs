//! One plugin sends to another through each interface, with a small or a large payload.

use std::sync::Arc;
use std::time::Instant;

use ek_core::prelude::*;
use ek_core::{AskCall, SendCall};

use super::kinds::{Kind, Via};
use crate::engines::{self, LONG};
use crate::work::{each, sum_below};

const POOL: usize = 4;
const KEYS: u64 = 16;
const TOPIC: &str = "ePayload";

/// A service cannot be generic, so a macro makes the plugins for each size of payload.
macro_rules! with_payload {
    ($module:ident, $bytes:literal) => {
        pub mod $module {
            use super::*;

            pub struct Payload([u8; $bytes]);

            impl Payload {
                fn new(number: u64) -> Self {
                    let mut bytes = [0; $bytes];
                    bytes[..8].copy_from_slice(&number.to_le_bytes());
                    Self(bytes)
                }

                fn number(&self) -> u64 {
                    u64::from_le_bytes(*self.0.first_chunk().unwrap())
                }
            }

            /// The event that the batch handler takes.
            pub struct Batched(Payload);

            #[service]
            pub trait Sum {
                #[on_req]
                fn service_add(&mut self, payload: Payload) -> u64;

                #[on_notice]
                fn service_tell(&mut self, payload: Payload);
            }

            #[plugin(manual, provides = [Sum])]
            struct Sink {
                total: u64,
            }

            #[handlers]
            impl Sum for Sink {
                fn service_add(&mut self, payload: Payload) -> u64 {
                    self.total += payload.number();
                    self.total
                }

                fn service_tell(&mut self, payload: Payload) {
                    self.total += payload.number();
                }
            }

            #[handlers]
            impl Sink {
                #[on_req]
                fn add(&mut self, payload: Payload) -> u64 {
                    self.total += payload.number();
                    self.total
                }

                #[on_notice]
                fn tell(&mut self, payload: Payload) {
                    self.total += payload.number();
                }

                #[on_notice(batch = 256)]
                fn tell_batch(&mut self, payloads: Vec<Payload>) {
                    self.total += payloads.iter().map(Payload::number).sum::<u64>();
                }

                #[on_event]
                fn hear(&mut self, payload: &Payload) {
                    self.total += payload.number();
                }

                #[on_event(batch = 256)]
                fn hear_batch(&mut self, events: Vec<Arc<Batched>>) {
                    self.total += events.iter().map(|event| event.0.number()).sum::<u64>();
                }

                #[on_event(TOPIC)]
                fn hear_topic(&mut self, payload: &Payload) {
                    self.total += payload.number();
                }

                #[on_req]
                fn take_total(&mut self) -> u64 {
                    std::mem::take(&mut self.total)
                }
            }

            /// Makes the calls of one interface.
            pub struct Calls {
                via: Via,
                sink: SinkRef,
                service: SumRef,
            }

            impl Calls {
                fn ask(&self, ctx: &Ctx<Source>, number: u64) -> AskCall<u64> {
                    let payload = Payload::new(number);
                    match self.via {
                        Via::Stub => self.sink.add(payload),
                        Via::Name => ctx.ask("sink.add", payload),
                        Via::Pool => self.sink.add(payload).key(number % KEYS),
                        Via::Service => self.service.service_add(payload),
                        via => unreachable!("{via:?} has no asks"),
                    }
                }

                fn notice(&self, ctx: &Ctx<Source>, number: u64) -> SendCall {
                    let payload = Payload::new(number);
                    match self.via {
                        Via::Stub => self.sink.tell(payload),
                        Via::Name => ctx.notify("sink.tell", payload),
                        Via::Pool => self.sink.tell(payload).key(number % KEYS),
                        Via::Batch => self.sink.tell_batch(payload),
                        Via::Service => self.service.service_tell(payload),
                        via => unreachable!("{via:?} has no notices"),
                    }
                }

                fn event(&self, ctx: &Ctx<Source>, number: u64) -> SendCall {
                    let payload = Payload::new(number);
                    match self.via {
                        Via::Publish => ctx.publish(payload),
                        Via::Topic => ctx.put(TOPIC, payload),
                        Via::Pool => ctx.publish(payload).key(number % KEYS),
                        Via::Batch => ctx.publish(Batched(payload)),
                        via => unreachable!("{via:?} has no events"),
                    }
                }
            }

            #[plugin(manual, publishes = [Payload, Batched])]
            struct Source;

            #[handlers]
            impl Source {
                #[on_req]
                async fn awaited(&self, ctx: &Ctx<Self>, calls: Calls, count: u64) {
                    for number in 0..count {
                        calls.ask(ctx, number).await.unwrap();
                    }
                }

                #[on_req]
                fn waited(&self, ctx: &Ctx<Self>, calls: Calls, count: u64) {
                    for number in 0..count {
                        calls.ask(ctx, number).wait().unwrap();
                    }
                }

                #[on_req]
                fn notices(&self, ctx: &Ctx<Self>, calls: Calls, count: u64) {
                    for number in 0..count {
                        calls.notice(ctx, number).send().unwrap();
                    }
                }

                #[on_req]
                fn events(&self, ctx: &Ctx<Self>, calls: Calls, count: u64) {
                    for number in 0..count {
                        calls.event(ctx, number).send().unwrap();
                    }
                }
            }

            pub fn measure(kind: Kind, via: Via, count: u64) -> f64 {
                let mut builder = engines::builder()
                    .plugin(Source)
                    .plugin_with("sink", |_| Ok(Sink { total: 0 }));
                let mut keys = 1;
                if via == Via::Pool {
                    builder = builder.pool("sink", POOL);
                    keys = KEYS;
                }
                let engine = builder.start().unwrap();
                let source = engine.get::<Source>().unwrap();
                let sink = engine.get::<Sink>().unwrap();
                let calls = Calls { via, sink: sink.clone(), service: sink.clone().into() };

                let begun = Instant::now();
                let sending = match kind {
                    Kind::Awaited => source.awaited(calls, count),
                    Kind::Waited => source.waited(calls, count),
                    Kind::Notice => source.notices(calls, count),
                    Kind::Event => source.events(calls, count),
                };
                sending.timeout(LONG).wait().unwrap();
                let totals = (0..keys).map(|key| sink.take_total().key(key).wait().unwrap());
                assert_eq!(totals.sum::<u64>(), sum_below(count), "ek-core lost mail");
                let time = each(begun, count);
                engine.close().unwrap();
                time
            }
        }
    };
}

with_payload!(small, 8);
with_payload!(large, 4096);
