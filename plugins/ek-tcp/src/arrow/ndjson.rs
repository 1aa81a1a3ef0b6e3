//! Reads frames as rows. A bad one is rejected alone.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::ReaderBuilder;
use arrow_schema::{ArrowError, SchemaRef};
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::Rows;
use super::exact::Exact;
use crate::decoder::{Decoder, Frames};
use crate::{Edge, Origin, Reason, Rejected, Settings};

/// The most rows in one batch.
const ROWS: usize = 1024;

pub(super) struct Ndjson {
    frames: Frames,
    schema: SchemaRef,
}

pub(super) fn decoder(
    schema: &SchemaRef,
    rows: usize,
) -> Result<arrow_json::reader::Decoder, ArrowError> {
    ReaderBuilder::new(schema.clone())
        .with_batch_size(rows)
        .with_decoder_factory(Arc::new(Exact))
        .build_decoder()
}

/// arrow-json alone would take two objects on a line, one across lines, and stray commas.
fn check_syntax(line: &[u8]) -> Result<(), String> {
    serde_json::from_slice::<IgnoredAny>(line)
        .map_err(|error| format!("it is not JSON: {error}"))?;
    if line.starts_with(b"{") { Ok(()) } else { Err("it is not a JSON object".into()) }
}

impl Ndjson {
    pub(super) fn new(settings: &Settings, schema: SchemaRef) -> Self {
        Self { frames: Frames::new(settings), schema }
    }

    fn decode(&self, lines: &[&[u8]]) -> Result<Option<RecordBatch>, String> {
        super::ipc::contained(|| {
            let mut decoder = decoder(&self.schema, lines.len())?;
            lines.iter().try_for_each(|line| decoder.decode(json(line)).map(drop))?;
            decoder.flush()
        })
    }

    /// Decodes all together. Only if that fails is each tried alone, to find the bad ones.
    fn rows(
        &self,
        mut lines: Vec<&[u8]>,
        reject: &mut dyn FnMut(&[u8], String),
    ) -> Option<RecordBatch> {
        let well_formed = lines.iter().all(|line| check_syntax(json(line)).is_ok());
        if well_formed && let Ok(batch) = self.decode(&lines) {
            return batch;
        }
        lines.retain(|line| {
            check_syntax(json(line))
                .and_then(|()| self.decode(&[line]))
                .map_err(|why| reject(line, why))
                .is_ok()
        });
        // Lines that fit alone can fail together, by filling a dictionary's keys.
        self.decode(&lines).unwrap_or_else(|why| {
            lines.iter().for_each(|line| reject(line, why.clone()));
            None
        })
    }
}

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
            for lines in lines.chunks(ROWS) {
                let reject = &mut |line: &[u8], why| {
                    out(Err(Rejected::new(origin, Reason::BadRow, why, line)))
                };
                if let Some(batch) = self.rows(lines.to_vec(), reject) {
                    let size = batch.get_array_memory_size();
                    out(Ok(Rows { origin: origin.clone(), tag: None, batch, size, permit: None }));
                }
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
