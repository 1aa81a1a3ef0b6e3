//! Reads frames as rows. A bad one is rejected alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::ReaderBuilder;
use arrow_schema::{ArrowError, SchemaRef};
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::Rows;
use super::exact::{Exact, width};
use super::stream::{MARKER, contained};
use crate::decoder::{Decoder, Frames};
use crate::flow::WINDOW;
use crate::{Edge, Origin, Reason, Rejected, Settings, Unit};

const MOST_ROWS: usize = 1024;

pub(super) struct Ndjson {
    frames: Frames,
    schema: SchemaRef,
    /// The most in one batch.
    rows: usize,
    most_bytes: usize,
    units: BTreeMap<String, Unit>,
}

fn decoder(
    schema: &SchemaRef,
    rows: usize,
    exact: Arc<Exact>,
) -> Result<arrow_json::reader::Decoder, ArrowError> {
    ReaderBuilder::new(schema.clone())
        .with_batch_size(rows)
        .with_decoder_factory(exact)
        .build_decoder()
}

/// Checks that JSON can be read into the schema, and that each of the `units` is for a column of it.
pub(super) fn check_schema(schema: &SchemaRef, settings: &Settings) -> Result<(), String> {
    let exact = Arc::new(Exact::new(usize::MAX, settings.units.clone()));
    decoder(schema, 1, exact.clone()).map_err(|error| error.to_string())?;
    match exact.units.lock().pop_first() {
        Some((path, _)) => Err(format!(
            "`units` names {path:?}, which is not a column of timestamps, dates, times or durations"
        )),
        None => Ok(()),
    }
}

/// arrow-json alone would take two objects on a line, one across lines, and stray commas.
fn check_syntax(line: &[u8]) -> Result<(), String> {
    match serde_json::from_slice::<IgnoredAny>(line) {
        Ok(_) if line.starts_with(b"{") => Ok(()),
        Ok(_) => Err("it is not a JSON object".into()),
        Err(_) if line.starts_with(&MARKER) => {
            Err("it looks like Arrow; for that, set `data_format` to \"arrow_ipc\"".into())
        }
        Err(error) => {
            let culprit = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let word = culprit.split(|byte| !byte.is_ascii_alphanumeric()).next();
            Err(match word.map(str::from_utf8) {
                Some(Ok(word @ ("NaN" | "Infinity"))) => {
                    format!(
                        "it has a bare `{word}`, which is not JSON; send null, or put it in quotes"
                    )
                }
                _ => format!("it is not JSON: {error}"),
            })
        }
    }
}

impl Ndjson {
    pub(super) fn new(settings: &Settings, schema: SchemaRef) -> Self {
        let row = width(&arrow_schema::DataType::Struct(schema.fields().clone()));
        let most_bytes = settings.longest_frame().saturating_mul(8).max(row).max(WINDOW);
        Self {
            frames: Frames::new(settings),
            schema,
            rows: (WINDOW / row).clamp(1, MOST_ROWS),
            most_bytes,
            units: settings.units.clone(),
        }
    }

    fn decode(&self, lines: &[&[u8]]) -> Result<Option<RecordBatch>, String> {
        contained(|| {
            let exact = Exact::new(self.most_bytes, self.units.clone());
            let mut decoder = decoder(&self.schema, lines.len(), exact.into())?;
            lines.iter().try_for_each(|line| decoder.decode(json(line)).map(drop))?;
            decoder.flush()
        })
    }

    /// Decodes all together. Only if that fails is each tried alone, to find the bad ones.
    fn rows(&self, mut lines: Vec<&[u8]>, out: &mut Found<'_>) {
        let well_formed = lines.iter().all(|line| check_syntax(json(line)).is_ok());
        if well_formed && let Ok(batch) = self.decode(&lines) {
            if let Some(batch) = batch {
                out(Ok(batch));
            }
            return;
        }
        lines.retain(|line| {
            let alone = check_syntax(json(line)).and_then(|()| self.decode(&[line]));
            alone.map_err(|why| out(Err((line, why)))).is_ok()
        });
        self.split_to_fit(&lines, out);
    }

    /// Lines that fit alone can fail together, for the memory that they take.
    fn split_to_fit(&self, lines: &[&[u8]], out: &mut Found<'_>) {
        match (self.decode(lines), lines) {
            (Ok(Some(batch)), _) => out(Ok(batch)),
            (Ok(None), _) => {}
            (Err(_), []) => {}
            (Err(why), [line]) => out(Err((line, why))),
            (Err(_), _) => {
                lines.chunks(lines.len().div_ceil(2)).for_each(|half| self.split_to_fit(half, out));
            }
        }
    }
}

/// Takes a batch, or a bad line and what is wrong with it.
type Found<'a> = dyn FnMut(Result<RecordBatch, (&[u8], String)>) + 'a;

fn json(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

impl Decoder for Ndjson {
    type Item = Rows;

    fn scan(&mut self, data: &[u8], edge: Edge) -> usize {
        self.frames.scan(data, edge)
    }

    fn emit(&mut self, done: Bytes, origin: &Origin, out: &mut dyn FnMut(Result<Rows, Rejected>)) {
        let mut outputs = Vec::new();
        self.frames.emit(done, origin, &mut |output| outputs.push(output));
        for output in outputs {
            let Ok(frames) = output.map_err(|rejected| out(Err(rejected))) else { continue };
            let lines: Vec<_> = frames.iter().filter(|line| !json(line).is_empty()).collect();
            for lines in lines.chunks(self.rows) {
                self.rows(lines.to_vec(), &mut |found| {
                    out(match found {
                        Ok(batch) => {
                            let size = batch.get_array_memory_size();
                            Ok(Rows {
                                origin: origin.clone(),
                                tag: None,
                                batch,
                                size,
                                permit: None,
                            })
                        }
                        Err((line, why)) => Err(Rejected::new(origin, Reason::BadRow, why, line)),
                    })
                });
            }
        }
    }

    fn is_broken(&self) -> bool {
        self.frames.is_broken()
    }

    fn awaits_pause(&self) -> bool {
        self.frames.awaits_pause()
    }
}
