//! Six stages in a line. They carry a stream of `String`s, or one time stamp a millisecond from a
//! thread outside, whose median age at the last stage is the latency.

use std::time::{Duration, Instant};

use ek_core::prelude::*;
use tokio::sync::mpsc;

use super::{in_both_placements, on_tokio};
use crate::engines::{self, start_with_many};
use crate::work::{MAILBOX, PACE, each, percentile};

const STAGES: usize = 6;
const TEXT: &str = "2024-01-01T00:00:00Z host app: a line of a log, ";

/// A line with room for each stage's mark.
fn new_line() -> String {
    let mut line = String::with_capacity(TEXT.len() + STAGES);
    line.push_str(TEXT);
    line
}

fn mark(line: &mut String) {
    line.push('+');
}

/// What has reached the end of the line.
#[derive(Default)]
pub struct Arrivals {
    bytes: usize,
    ages: Vec<Duration>,
}

impl Arrivals {
    fn check_lines(&self, count: u64) {
        assert_eq!(self.bytes, count as usize * (TEXT.len() + STAGES));
    }

    fn median_age(self, count: u64) -> f64 {
        assert_eq!(self.ages.len() as u64, count);
        percentile(self.ages, 50)
    }
}

macro_rules! program {
    ([$($keys:tt)*] [$($async:tt)?] [$($send:tt)*]) => {
        #[plugin($($keys)*)]
        #[derive(Default)]
        struct Stage {
            next: Option<StageRef>,
            arrivals: Arrivals,
        }

        #[handlers]
        impl Stage {
            #[on_req]
            fn link(&mut self, next: StageRef) {
                self.next = Some(next);
            }

            #[on_notice]
            $($async)? fn line(&mut self, mut line: String) -> Result<(), SendError> {
                mark(&mut line);
                match &self.next {
                    Some(next) => next.line(line)$($send)*?,
                    None => self.arrivals.bytes += line.len(),
                }
                Ok(())
            }

            #[on_notice]
            $($async)? fn stamp(&mut self, sent: Instant) -> Result<(), SendError> {
                match &self.next {
                    Some(next) => next.stamp(sent)$($send)*?,
                    None => self.arrivals.ages.push(sent.elapsed()),
                }
                Ok(())
            }

            #[on_req]
            fn arrivals(&mut self) -> Arrivals {
                std::mem::take(&mut self.arrivals)
            }
        }

        fn start() -> (MainEngine, Vec<StageRef>) {
            let (engine, stages) =
                start_with_many(engines::builder(), STAGES, |_| Stage::default());
            for pair in stages.windows(2) {
                pair[0].link(pair[1].clone()).wait().unwrap();
            }
            (engine, stages)
        }

        /// Asks each stage in turn, since it answers once it has passed on its earlier mail.
        fn drain(stages: &[StageRef]) -> Arrivals {
            let mut last = Arrivals::default();
            for stage in stages {
                last = stage.arrivals().wait().unwrap();
            }
            last
        }

        pub fn stream(count: u64) -> f64 {
            let (engine, stages) = start();
            let begun = Instant::now();
            for _ in 0..count {
                stages[0].line(new_line()).send().unwrap();
            }
            drain(&stages).check_lines(count);
            let time = each(begun, count);
            engine.close().unwrap();
            time
        }

        pub fn paced(count: u64) -> f64 {
            let (engine, stages) = start();
            for _ in 0..count {
                stages[0].stamp(Instant::now()).send().unwrap();
                std::thread::sleep(PACE);
            }
            let arrivals = drain(&stages);
            engine.close().unwrap();
            arrivals.median_age(count)
        }
    };
}
in_both_placements!(program);

/// Spawns the stages, which each do `work`. The last returns its arrivals once the input has closed.
fn spawn_stages<T: Send + 'static>(
    work: impl Fn(&mut T) + Copy + Send + 'static,
    arrive: impl Fn(&mut Arrivals, T) + Send + 'static,
) -> (mpsc::Sender<T>, tokio::task::JoinHandle<Arrivals>) {
    let (input, mut mailbox) = mpsc::channel(MAILBOX);
    for _ in 1..STAGES {
        let (next, next_mailbox) = mpsc::channel(MAILBOX);
        tokio::spawn(async move {
            while let Some(mut item) = mailbox.recv().await {
                work(&mut item);
                next.send(item).await.unwrap();
            }
        });
        mailbox = next_mailbox;
    }
    let last = tokio::spawn(async move {
        let mut arrivals = Arrivals::default();
        while let Some(mut item) = mailbox.recv().await {
            work(&mut item);
            arrive(&mut arrivals, item);
        }
        arrivals
    });
    (input, last)
}

pub fn stream_by_hand(count: u64) -> f64 {
    on_tokio(async move {
        let (input, last) = spawn_stages(mark, |arrivals, line| arrivals.bytes += line.len());
        let begun = Instant::now();
        for _ in 0..count {
            input.send(new_line()).await.unwrap();
        }
        drop(input);
        last.await.unwrap().check_lines(count);
        each(begun, count)
    })
}

pub fn paced_by_hand(count: u64) -> f64 {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (input, last) = {
        let _inside = runtime.enter();
        spawn_stages(|_| {}, |arrivals, sent: Instant| arrivals.ages.push(sent.elapsed()))
    };
    for _ in 0..count {
        input.blocking_send(Instant::now()).unwrap();
        std::thread::sleep(PACE);
    }
    drop(input);
    runtime.block_on(last).unwrap().median_age(count)
}
