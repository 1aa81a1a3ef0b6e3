//! A program written for ek-event alone takes on one plugin, and keeps its own bus and handlers.
//!
//! `cargo run --example adopt`

use std::sync::{Arc, mpsc};

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;

#[plugin]
#[derive(Default)]
struct Thermostat;

#[handlers]
impl Thermostat {
    #[on_event("eTemperature")]
    fn reading(&mut self, ctx: &Ctx<Self>, celsius: &i32) -> Result<(), SendError> {
        if *celsius > 30 {
            ctx.put("eAlert", format!("too hot: {celsius}")).send()?;
        }
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    // The program as it was.
    let bus = Arc::new(EventEngine::new());
    let (alert, alerts) = mpsc::channel();
    let on_alert = move |event: &Event| {
        if let Some(text) = event.data.downcast_ref::<String>() {
            let _ = alert.send(text.clone());
        }
    };
    bus.register("eAlert", Arc::new(on_alert));
    bus.start();

    // What is new.
    let engine = MainEngine::builder().bus(bus.clone()).with::<Thermostat>().start()?;

    for celsius in [21, 35, 28, 40] {
        let reading = Event::with_data("eTemperature", Arc::new(celsius));
        bus.put(reading).map_err(|_| "the bus has stopped")?;
    }
    engine.close()?;
    alerts.try_iter().for_each(|text| println!("{text}"));
    println!("the bus is still running: {}", bus.is_active());
    Ok(())
}

#[test]
fn only_heat_raises_an_alert() {
    let test = MainEngine::builder().test::<Thermostat>();
    test.listen("eAlert");
    [30, 31].into_iter().for_each(|it| test.engine().put("eTemperature", it).send().unwrap());
    assert_eq!(test.published::<String>(), [Arc::new("too hot: 31".into())]);
}
