//! SVG plots.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use serde::{Deserialize, Serialize};

use crate::report::{Row, Target};

const FONT: (&str, u32) = ("sans-serif", 14);
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(90, 90, 90),
    RGBColor(230, 159, 0),
];

/// Lines of measured points.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    /// Names its file.
    pub name: String,
    /// Says "simulated" or "emulated" where that applies.
    pub title: String,
    pub x_label: String,
    pub y_label: String,
    /// Whether the x axis is logarithmic. A point at 0 is then drawn at 1.
    pub log_x: bool,
    pub series: Vec<(String, Vec<(f64, f64)>)>,
}

impl Figure {
    pub fn new(name: &str, title: &str, x_label: &str, y_label: &str) -> Self {
        let [name, title, x_label, y_label] = [name, title, x_label, y_label].map(String::from);
        Self { name, title, x_label, y_label, log_x: false, series: Vec::new() }
    }

    pub fn log_x(self) -> Self {
        Self { log_x: true, ..self }
    }

    /// Adds a point to the line called `series`.
    pub fn point(&mut self, series: &str, x: f64, y: f64) {
        let point = ((x * 1000.0).round() / 1000.0, (y * 1000.0).round() / 1000.0);
        match self.series.iter_mut().find(|(name, _)| name == series) {
            Some((_, points)) => points.push(point),
            None => self.series.push((series.into(), vec![point])),
        }
    }

    pub fn draw(&self, path: &Path) -> Result<()> {
        let place = |&(x, y): &(f64, f64)| (if self.log_x { x.max(1.0).log10() } else { x }, y);
        let points = || self.series.iter().flat_map(|(_, points)| points).map(place);
        let (left, right) =
            points().fold((f64::MAX, 0f64), |(low, high), (x, _)| (low.min(x), high.max(x)));
        let top = points().fold(0f64, |top, (_, y)| top.max(y));
        let area = SVGBackend::new(path, (720, 420)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area);
        chart
            .caption(&self.title, (FONT.0, 18))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(64);
        let mut chart = chart.build_cartesian_2d(left..right.max(left + 1e-9), 0.0..top * 1.35)?;
        let label = |&x: &f64| {
            if self.log_x { 10f64.powf(x).round() } else { (x * 100.0).round() / 100.0 }.to_string()
        };
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).label_style(FONT).x_labels(6).x_label_formatter(&label);
        mesh.x_desc(&self.x_label).y_desc(&self.y_label).draw()?;
        for ((name, points), colour) in self.series.iter().zip(COLOURS.into_iter().cycle()) {
            let line = LineSeries::new(points.iter().map(place), colour.filled().stroke_width(2))
                .point_size(3);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2));
            chart.draw_series(line)?.label(name).legend(key);
        }
        chart
            .configure_series_labels()
            .label_font(FONT)
            .background_style(WHITE.mix(0.8))
            .position(SeriesLabelPosition::UpperRight)
            .draw()?;
        Ok(area.present()?)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({} against {})", self.title, self.y_label, self.x_label)?;
        self.series
            .iter()
            .try_for_each(|(name, points)| write!(formatter, "\n  {name}: {points:?}"))
    }
}

/// Draws each row that has a target as a bar from 1, on a logarithmic scale, with its target.
pub fn bars(rows: &[Row], path: &Path) -> Result<()> {
    let bound = |row: &Row| match row.target {
        Target::AtLeast(bound) | Target::AtMost(bound) => Some(bound),
        Target::None => None,
    };
    let rows: Vec<(&Row, f64)> =
        rows.iter().rev().filter_map(|row| Some((row, bound(row)?))).collect();
    let area = SVGBackend::new(path, (820, 100 + 22 * rows.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let right =
        rows.iter().fold(2f64, |right, (row, bound)| right.max(row.median).max(*bound)) * 2.5;
    let mut chart = ChartBuilder::on(&area);
    chart.caption("Measured ratios (orange: missed) and targets (black)", (FONT.0, 18));
    chart.margin(12).x_label_area_size(28).y_label_area_size(250);
    let mut chart =
        chart.build_cartesian_2d((0.1..right).log_scale(), -0.5..rows.len().max(1) as f64 - 0.5)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .y_labels(0)
        .label_style(FONT)
        .x_label_formatter(&|x| format!("{x}x"))
        .draw()?;
    for (index, &(row, bound)) in rows.iter().enumerate() {
        let (y, end) = (index as f64, row.median.max(0.1));
        let colour = COLOURS[usize::from(row.is_missed())];
        let plot = chart.plotting_area();
        plot.draw(&Rectangle::new([(1.0, y - 0.33), (end, y + 0.33)], colour.filled()))?;
        plot.draw(&PathElement::new(
            [(bound, y - 0.45), (bound, y + 0.45)],
            BLACK.stroke_width(2),
        ))?;
        let (x, top) = chart.backend_coord(&(end.max(bound).max(1.0), y + 0.25));
        area.draw(&Text::new(format!("{:.2}", row.median), (x + 6, top), FONT))?;
        area.draw(&Text::new(row.name.as_str(), (12, top), FONT))?;
    }
    Ok(area.present()?)
}
