//! A recorder that forgets idle series. A process has one recorder, so this is a program of its own.

use ek_tests::*;
use metrics_exporter_prometheus::PrometheusBuilder;
use metrics_util::MetricKindMask;

#[test]
fn gauges_are_right_after_the_recorder_has_forgotten_them() {
    let recorder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(3 * BRIEFLY));
    let recorder = recorder.install_recorder().unwrap();
    let running = || {
        let page = recorder.render();
        page.lines().find_map(|it| it.strip_prefix("ek_running{plugin=\"twin\"} ")?.parse().ok())
    };
    let twins = [(); 2].map(|()| quiet().plugin_as("twin", Puppet::default()).start().unwrap());
    for (twin, left) in twins.iter().zip([1, 0]) {
        twin.get::<Puppet>().unwrap().note(1).send().unwrap();
        eventually(|| running() == Some(left + 1));
        eventually(|| running().is_none());
        twin.close().unwrap();
        assert_eq!(running(), Some(left));
    }
}
