//! Threads that take a step when they are given the turn, and the way from an executor into the queue.

use std::io;
use std::sync::{Arc, Mutex};

use super::boundary::Witness;
use super::queue::{Carrier, Command, Order, Queue};
use crate::runtime::current::Current;
use crate::runtime::task::Task;
use crate::runtime::threads::{StartThread, Thread};
use crate::sync::{PluginId, lock};

/// Starts a carrier. It also ends when nothing can reach it any more.
pub(super) fn start(queue: &Arc<Queue>, start: &StartThread) -> io::Result<(Carrier, Thread)> {
    let (carrier, orders) = crossbeam_channel::unbounded();
    let queue = queue.clone();
    let work = move || {
        while let Ok(Command::Step(order)) = orders.recv() {
            carry_out(&queue, order);
        }
    };
    Ok((carrier, start(Box::new(work))?))
}

fn carry_out(queue: &Queue, Order { task, turn, carrier, is_pinned }: Order) {
    let boundary = &queue.boundary;
    let turn = boundary.stepping(Some(turn), || {
        Current::OUTSIDE.during(|| queue.run(task, is_pinned.then(|| carrier.clone())));
        // If it has blocked meanwhile, this is a later turn.
        boundary.step().and_then(|step| step.turn).expect("it is on a carrier")
    });
    queue.change(|state| {
        state.end_turn(turn);
        if !is_pinned && !state.is_closed {
            state.idle_carriers.push(carrier);
        }
    });
}

/// What a simulated executor has in place of queues and workers.
pub(crate) struct Lane {
    queue: Arc<Queue>,
    /// The one thread that its tasks may run on, if they need one.
    carrier: Option<Carrier>,
    thread: Mutex<Option<Thread>>,
}

impl Lane {
    pub(super) fn new(queue: &Arc<Queue>, own_thread: Option<(Carrier, Thread)>) -> Self {
        let (carrier, thread) = own_thread.unzip();
        Self { queue: queue.clone(), carrier, thread: Mutex::new(thread) }
    }

    /// Whether its tasks never change thread.
    pub(crate) fn is_pinned(&self) -> bool {
        self.carrier.is_some() || self.queue.boundary.is_simulation()
    }

    pub(crate) fn witness(&self, plugin: PluginId) -> Witness {
        Witness { boundary: self.queue.boundary.clone(), plugin }
    }

    #[inline]
    pub(crate) fn schedule(&self, task: Box<dyn Task>) {
        self.queue.push_task(task, self.carrier.clone());
    }

    /// Ends its thread, once its tasks have finished.
    pub(crate) fn join(&self) {
        let thread = lock(&self.thread).take();
        if let Some((carrier, thread)) = self.carrier.as_ref().zip(thread) {
            let _ = carrier.send(Command::End);
            thread.join();
        }
    }
}
