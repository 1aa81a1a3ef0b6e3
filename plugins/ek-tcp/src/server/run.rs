//! A server's life: it is set up, serves until it is stopped, and then closes.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use ek_core::BoxError;
use ek_core::reactor::EventLoop;

use super::outlet::Outlet;
use super::{Server, close};
use crate::Rejected;
use crate::buffers::Buffers;
use crate::decoder::Decoder;
use crate::listener::Listener;

/// Runs until the source is stopped, and then delivers what has arrived.
pub(crate) fn serve<D: Decoder>(
    listener: Listener,
    decoder: impl Fn() -> D + 'static,
    deliver: impl FnMut(Result<D::Item, Rejected>) -> Result<(), BoxError> + 'static,
) -> Result<(), BoxError> {
    let mut event_loop = EventLoop::new()?;
    let control = listener.control.clone();
    control.flow.reader.get_or_init(|| event_loop.handle());
    let server = Rc::new_cyclic(|me| {
        RefCell::new(Server {
            me: me.clone(),
            outlet: Outlet::new(&listener, Box::new(deliver)),
            buffers: Buffers::new(listener.settings.tcp_recv_bytes),
            listener,
            door: None,
            full_since: None,
            decoder: Box::new(decoder),
            open: HashMap::new(),
            last_id: 0,
            again: Vec::new(),
            resumed: Vec::new(),
            held: 0,
            leader: None,
            followers: VecDeque::new(),
            next_sweep: None,
        })
    });
    server.borrow_mut().watch_door(&mut event_loop)?;
    loop {
        let wait = server.borrow_mut().tend(&mut event_loop);
        server.borrow_mut().outlet.check()?;
        if control.is_stopped() {
            break;
        }
        event_loop.run(wait)?;
    }
    close::close(&server, &mut event_loop)
}
