//! Stages that take lines and publish lines.

use ek_core::prelude::*;
use ek_tcp::Batch;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::lines::Lines;

#[derive(Deserialize)]
pub struct FilterSettings {
    contains: String,
}

/// Passes the lines that contain some text.
#[plugin(manual, config = FilterSettings, publishes = [Lines], mailbox = 16)]
pub struct Filter(Finder<'static>);

#[handlers]
impl Filter {
    #[new]
    fn new(settings: FilterSettings) -> Self {
        Self(Finder::new(&settings.contains).into_owned())
    }

    #[on_event]
    fn frames(&mut self, ctx: &Ctx<Self>, batch: &Batch) -> Result<(), SendError> {
        self.pass(ctx, batch.iter())
    }

    #[on_event]
    fn lines(&mut self, ctx: &Ctx<Self>, lines: &Lines) -> Result<(), SendError> {
        self.pass(ctx, lines.iter())
    }

    fn pass<'a>(
        &self,
        ctx: &Ctx<Self>,
        lines: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), SendError> {
        let kept: Lines = lines.filter(|line| self.0.find(line).is_some()).collect();
        if kept.is_empty() { Ok(()) } else { ctx.publish(kept).send() }
    }
}

#[derive(Deserialize)]
pub struct JsonSettings {
    #[serde(default)]
    add: Map<String, Value>,
}

/// Adds fields to lines that are JSON objects. Any other line becomes the `message` of a new object.
#[plugin(manual, config = JsonSettings, publishes = [Lines], mailbox = 16)]
pub struct Json(JsonSettings);

#[handlers]
impl Json {
    #[new]
    fn new(settings: JsonSettings) -> Self {
        Self(settings)
    }

    #[on_event]
    fn frames(&mut self, ctx: &Ctx<Self>, batch: &Batch) -> Result<(), SendError> {
        ctx.publish(batch.iter().map(|line| self.rewrite(line)).collect::<Lines>()).send()
    }

    #[on_event]
    fn lines(&mut self, ctx: &Ctx<Self>, lines: &Lines) -> Result<(), SendError> {
        ctx.publish(lines.iter().map(|line| self.rewrite(line)).collect::<Lines>()).send()
    }

    fn rewrite(&self, line: &[u8]) -> String {
        let wrapped =
            |_| Map::from_iter([("message".to_owned(), String::from_utf8_lossy(line).into())]);
        let mut object = serde_json::from_slice(line).unwrap_or_else(wrapped);
        object.extend(self.0.add.clone());
        Value::Object(object).to_string()
    }
}
