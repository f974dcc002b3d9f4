//! Measures the points of a figure, with its sides interleaved on one port.

use anyhow::Result;
use skelf_sockets::Socket;

use super::PAPER_WORKERS;
use crate::load::{Dialect, Native, open_loop};
use crate::measure::{
    IN_FLIGHT, Metered, Throughput, Unmetered, interleave, median, median_rate, throughput,
};
use crate::plan::Plan;
use crate::plot::Figure;
use crate::report::Report;
use crate::workload::Script;

/// A figure has many points, so its rounds are this many times shorter than a row's.
const SHORTER: u32 = 5;
/// The loads that are offered, as shares of a side's own peak.
const LOADS: [f64; 6] = [0.1, 0.3, 0.5, 0.7, 0.85, 0.95];

/// The y axis of [`Sweep::add_peaks`].
pub const PEAK_LABEL: &str = "M/s, one worker";

/// A median and a 99th percentile, in microseconds.
pub type Latency = [f64; 2];

/// One load, made in `N` ways.
pub struct Sweep<'a, D, const N: usize> {
    pub plan: &'a Plan,
    pub port: Native<Socket, D>,
    pub script: Script,
    /// Makes the dialect speak for one side.
    pub choose: fn(&mut D, usize),
}

impl<D: Dialect, const N: usize> Sweep<'_, D, N> {
    /// Each side's closed-loop rounds.
    pub fn peaks(&mut self, server: &dyn Metered) -> Result<[Vec<Throughput>; N]> {
        let Self { plan, port, script, choose } = self;
        interleave(plan, |side| {
            choose(&mut port.dialect, side);
            throughput(server, port, script, IN_FLIGHT, plan.round() / SHORTER)
        })
    }

    /// Each side's latency at its rate.
    pub fn latencies(&mut self, rates: [f64; N]) -> Result<[Latency; N]> {
        let Self { plan, port, script, choose } = self;
        let sides = interleave(plan, |side| {
            choose(&mut port.dialect, side);
            let latencies = open_loop(port, script, rates[side], plan.round() / SHORTER)?;
            Ok([0.5, 0.99].map(|fraction| latencies.quantile_us(fraction)))
        })?;
        Ok(sides.map(|rounds| [0, 1].map(|kind| median(rounds.iter().map(|round| round[kind])))))
    }

    /// Adds each side's peak at `x`: as it was, and as if the generator had kept the server busy.
    pub fn add_peaks(
        &mut self,
        server: &dyn Metered,
        sides: [&str; N],
        figure: &mut Figure,
        x: f64,
    ) -> Result<()> {
        for (side, rounds) in sides.iter().zip(self.peaks(server)?) {
            figure.point(side, x, median_rate(&rounds) / 1e6);
            let capacity = median(rounds.iter().map(Throughput::capacity));
            if capacity.is_finite() {
                figure.point(&format!("{side}, by busy time"), x, capacity / 1e6);
            }
        }
        Ok(())
    }

    /// Offers each side rising shares of its peak.
    pub fn against_load(&mut self, sides: [&str; N], name: &str, title: &str) -> Result<Pair> {
        let mut pair = Pair::new(name, title, "M/s offered to one worker");
        let peaks = self.peaks(&Unmetered)?.map(|rounds| median_rate(&rounds));
        for load in LOADS {
            let rates = peaks.map(|peak| peak * load);
            for (side, latency) in self.latencies(rates)?.into_iter().enumerate() {
                pair.point(sides[side], rates[side] / 1e6, latency);
            }
        }
        Ok(pair)
    }
}

/// A figure of medians, and `NAME_tail` of 99th percentiles, which would flatten them on one axis.
pub struct Pair([Figure; 2]);

impl Pair {
    pub fn new(name: &str, title: &str, x_label: &str) -> Self {
        Self([
            Figure::new(name, title, x_label, "median latency, µs"),
            Figure::new(&format!("{name}_tail"), title, x_label, "99th percentile, µs"),
        ])
    }

    pub fn log_x(self) -> Self {
        Self(self.0.map(Figure::log_x))
    }

    pub fn point(&mut self, series: &str, x: f64, latency: Latency) {
        self.0.iter_mut().zip(latency).for_each(|(figure, y)| figure.point(series, x, y));
    }

    pub fn add_to(self, report: &mut Report) {
        self.0.into_iter().for_each(|figure| report.add_figure(figure));
    }
}

/// Adds a throughput that the paper's text gives for its whole server, as that of one worker.
pub fn add_papers_peak(figure: &mut Figure, side: &str, x: f64, millions: f64) {
    figure.point(&format!("paper, {side}, per worker"), x, millions / PAPER_WORKERS as f64);
}
