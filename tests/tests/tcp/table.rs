//! A subscriber to record batches, and ways to feed it.

use std::sync::Arc;

use ek_tcp::arrow_array::RecordBatch;
use ek_tcp::arrow_array::cast::AsArray;
use ek_tcp::arrow_array::types::Int64Type;
use ek_tcp::{Column, Rows, TcpBatchSource};

use crate::*;

#[plugin(manual)]
#[derive(Clone, Default)]
pub struct Table {
    pub rows: Trace<(Option<Arc<str>>, RecordBatch)>,
    pub rejected: Trace<(Reason, String, Vec<u8>)>,
}

#[handlers]
impl Table {
    #[on_event]
    fn rows(&mut self, rows: &Rows) {
        self.rows.push((rows.tag.clone(), rows.batch.clone()));
    }

    #[on_event]
    fn rejected(&mut self, it: &Rejected) {
        self.rejected.push((it.reason, it.to_string(), it.bytes.to_vec()));
    }
}

impl Table {
    pub fn ids(&self) -> Vec<Option<i64>> {
        self.rows
            .all()
            .iter()
            .flat_map(|(_, batch)| batch["id"].as_primitive::<Int64Type>().iter())
            .collect()
    }

    pub fn reasons(&self) -> Vec<Reason> {
        self.rejected.all().into_iter().map(|it| it.0).collect()
    }
}

pub fn host(source: TcpBatchSource) -> (MainEngine, Monitor, Table) {
    let table = Table::default();
    let engine = quiet().plugin(table.clone()).plugin(source).start().unwrap();
    let monitor = engine.get::<TcpBatchSource>().unwrap().monitor().wait().unwrap();
    (engine, monitor, table)
}

/// Sends each input on a connection of its own, one after another.
pub fn feed(source: TcpBatchSource, inputs: &[&[u8]]) -> Table {
    let (engine, monitor, table) = host(source);
    for (number, input) in (1..).zip(inputs) {
        let _ = send(monitor.local_addr(), "").write_all(input);
        eventually(|| matches!(monitor.counters(), it if (it.connections, it.open) == (number, 0)));
    }
    engine.close().unwrap();
    table
}

pub fn columns(columns: &[(&str, &str)]) -> TcpBatchSource {
    let schema = columns
        .iter()
        .map(|&(name, kind)| Column { name: name.into(), r#type: kind.into() })
        .collect();
    TcpBatchSource::new(Settings { schema, ..any_port() })
}
